"""One result for a configuration that was evaluated more than once."""

from collections.abc import Hashable, Sequence

from dse.results.plan import Record
from targets.knobs import Config
from targets.pooling import pooled
from targets.result import Result


def identity(config: Config) -> Hashable:
    return frozenset(config.items())


def merge(records: Sequence[Record]) -> list[tuple[Config, Result]]:
    """Return a result for each configuration, in the order first tried.

    Sign-off replaces what the search saw, because the search favours whatever read low by luck.
    """
    grouped: dict[Hashable, list[Record]] = {}
    for record in records:
        grouped.setdefault(identity(record.config), []).append(record)
    return [(found[0].config, _settled(found)) for found in grouped.values()]


def since_last_trial(records: Sequence[Record]) -> Sequence[Record]:
    """A failed trial that is tried again starts afresh."""
    return records[max((n for n, r in enumerate(records) if r.role == "search"), default=0) :]


def _settled(records: Sequence[Record]) -> Result:
    records = since_last_trial(records)
    fresh = [record.result for record in records if record.role == "sign_off"]
    if failure := next((result.failure for result in fresh if result.failure), None):
        return Result(failure=failure.after("in sign-off: "))
    if fresh:
        names = [name for name in fresh[0].figures if all(name in r.figures for r in fresh)]
        return Result({name: pooled(name, [r.figures[name] for r in fresh]) for name in names})
    trials = [record for record in records if record.role in ("search", "build")]
    return (trials or records)[-1].result
