"""Checks a model's output, which is a checksum or a list of numbers."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from power.notice import Notice
from targets.knobs import Config, knob_kind, show_config
from targets.trial.errors import WrongOutputError
from targets.trial.pattern import NUMBER


def _numbers(output: str) -> list[float] | None:
    """A lone whole number is a checksum or a class, which allows no tolerance."""
    words = re.split(r"[\s,;]+", output.strip("[]() ,"))
    if all(re.fullmatch(NUMBER, word) for word in words) and (len(words) > 1 or "." in output):
        return [float(word) for word in words]
    return None


def same_output(output: str, reference: str, tolerance: float) -> bool:
    """Numbers may differ by a share of the reference's largest."""
    found, wanted = _numbers(output), _numbers(reference)
    if found is None or wanted is None:
        return (
            len({text.lower().removeprefix("0x").lstrip("0") for text in (output, reference)}) == 1
        )
    allowed = tolerance * max(map(abs, wanted))
    return len(found) == len(wanted) and all(
        abs(a - b) <= allowed for a, b in zip(found, wanted, strict=True)
    )


class OutputCheck:
    """Against what the study expects, or else against comparable configurations."""

    def __init__(self, expected: Sequence[str], tolerance: float, knobs: Collection[str]) -> None:
        self._expected, self._tolerance, self._knobs = expected, tolerance, knobs
        self._first: dict[str, tuple[str, Config]] = {}
        self._witnesses: dict[str, dict[str, str]] = {}

    def _refuse_if_outvoted(self, output: str, config: Config) -> None:
        """Among configurations that do the same arithmetic, such as one model at many clocks."""
        arithmetic = {
            k: v for k, v in config.items() if k in self._knobs or knob_kind(k).changes_output
        }
        seen = self._witnesses.setdefault(show_config(arithmetic), {})
        seen[show_config(config)] = output
        [(usual, votes)] = Counter(seen.values()).most_common(1)
        own = sum(same_output(output, other, self._tolerance) for other in seen.values())
        if votes > own:
            raise WrongOutputError(
                f"the output differs from the reference: {output[:60]} in place of the "
                f"{usual[:60]} that {votes} other configurations gave"
            )

    def check(self, output: str | None, config: Config) -> list[Notice]:
        """Without an expected output nobody knows which of two is wrong, so that only warns."""
        if output is None:
            return []
        if self._expected:
            if any(same_output(output, text, self._tolerance) for text in self._expected):
                return []
            raise WrongOutputError(
                f"the output differs from the reference: {output[:60]} "
                f"in place of {self._expected[0][:60]}"
            )
        self._refuse_if_outvoted(output, config)
        # Backends round differently, which changes a checksum but hardly the numbers.
        rounding = ("backend", "layout") if _numbers(output) is None else ()
        group = {
            k: v for k, v in config.items() if k in self._knobs or knob_kind(k).role in rounding
        }
        first, its_config = self._first.setdefault(show_config(group), (output, config))
        if same_output(output, first, self._tolerance):
            return []
        changed = {name: value for name, value in its_config.items() if config[name] != value}
        other = f"with {show_config(changed)}" if changed else "of the same configuration"
        text = (
            f"the output differs from the reference, an earlier trial {other}: set target.output "
            "to the right one, or list knobs that are meant to change it in target.output_knobs"
        )
        return [Notice("output_differs", text)]
