"""Settles what every column means: by the user's map, by its header, or by its values."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from power.errors import InputError, choices_hint
from power.quantities import find_unit
from targets.figures import FIGURES, unit_of
from targets.knobs import CLOCKS
from targets.table import cells
from targets.table.field import Field
from targets.table.headers import Header, Meaning, guess, lacking_unit, metric

Meanings = dict[Field, Meaning]

_NAMED_KNOBS = ("layout", "weights", "arena", "sleep", "unused_domains", "backend")
_WORDS = (*FIGURES, "period", *CLOCKS, *_NAMED_KNOBS, "knob", "metric", "ignore")
_ALSO = {"time": "cycles", "power": "current"}


def ask(field: Field, problem: str, *options: str) -> InputError:
    """A question to the user, with the flags that answer it."""
    flags = " or ".join(f'--column "{field.header.text}={option}"' for option in options)
    return InputError(
        f'column "{field.header.text}" {problem}; rename it, or say so with {flags} '
        "(in a study, under [target.columns])"
    )


def settle(fields: Sequence[Field], stated: Mapping[str, str]) -> Meanings:
    mapped = {_named(fields, name): text for name, text in stated.items()}
    meanings = {
        field: _stated(field, mapped[field]) if field in mapped else _guessed(field)
        for field in fields
    }
    _one_column_a_figure(meanings)
    _which_power(meanings)
    _by_values(meanings)
    names = Counter((m.role, m.name, m.backend, m.repeat) for m in meanings.values() if m.name)
    for field, meaning in meanings.items():
        if names[meaning.role, meaning.name, meaning.backend, meaning.repeat] > 1:
            raise ask(field, f"is one of two that give {meaning.name}", "ignore")
    return meanings


def _named(fields: Sequence[Field], name: str) -> Field:
    wanted = Header.of(name)
    ways: tuple[Callable[[Header], bool], ...] = (
        lambda header: header.text.casefold() == wanted.text.casefold(),
        lambda header: header.slug == wanted.slug,
        lambda header: header.words == wanted.words and not wanted.unit,
    )
    for same in ways:
        if found := [field for field in fields if same(field.header)]:
            return found[0]
    headers = [field.header.text for field in fields]
    raise InputError(f'no column "{name}" has values; {choices_hint(name, headers)}')


def _stated(field: Field, text: str) -> Meaning:
    said = Header.of(text) if text.rstrip().endswith(("]", ")")) else Header(text, text.strip())
    name, unit = said.name.lower().replace("-", "_").replace(" ", "_"), said.unit or field.unit
    if name == "ignore":
        return Meaning("note")
    if name in ("metric", "knob"):
        own = metric(field.header)
        return own if name == "metric" else Meaning("knob", field.header.slug, own.unit)
    if name.startswith("metrics."):
        return Meaning("figure", said.name, field.header.unit, rank=99)
    if name.startswith(("backend.", "knob.")) or name in _NAMED_KNOBS:
        return Meaning("knob", said.name.removeprefix("knob."), field.header.unit)
    if name not in _WORDS:
        raise InputError(f'column "{field.header.text}": {text} is no meaning; '
                         f"{choices_hint(name, _WORDS)}")  # fmt: skip
    symbol, dimension, _ = unit_of("latency" if name == "period" else name)
    if name in CLOCKS:
        symbol, dimension = "MHz", "frequency"
    if unit is None or unit.dimension not in (dimension, _ALSO.get(str(dimension))):
        raise ask(field, f"needs a unit of {dimension}", f"{name} [{symbol}]")
    if name in CLOCKS:
        return Meaning("knob", name, unit)
    return Meaning("period" if name == "period" else "figure", name, unit, rank=99)


def _guessed(field: Field) -> Meaning:
    header, numeric = field.header, bool(field.amounts)
    if not header.text:
        labels = not numeric and all(field.cells)
        return Meaning("unknown", "name") if labels else Meaning("note")
    unit = field.unit
    meaning = guess(header, unit)
    if meaning.role == "unknown" and numeric and not unit and (usual := lacking_unit(header)):
        name = guess(header, find_unit(usual)).name
        likely = ("active_power", "average_power") if name == "power" else (name,)
        options = (f"{one} [{usual}]" for one in likely if one in _WORDS)
        raise ask(field, "has no unit that is known", *options, "knob")
    if header.slug == "error" and not numeric:
        return Meaning("reason")
    if field.sample and not numeric and not unit and meaning == metric(header):
        return Meaning("unknown", header.slug)
    return meaning


def _demoted(field: Field, meaning: Meaning) -> Meaning:
    vague = meaning.rank <= 1 and meaning.name == "latency"
    return Meaning("unknown", field.header.slug, meaning.unit) if vague else metric(field.header)


def _one_column_a_figure(meanings: Meanings) -> None:
    claims = defaultdict(list)
    for field, meaning in meanings.items():
        if meaning.role == "figure" and not meaning.name.startswith("metrics."):
            claims[meaning.name].append(field)
    for name, fields in claims.items():
        ranks = {field: meanings[field].rank for field in fields}
        kinds = {(meanings[field].backend, meanings[field].repeat) for field in fields}
        if 1 < len(kinds) == len(fields) and ("", "") not in kinds:
            continue  # A column for each backend, or for each repeat.
        best = [field for field in fields if ranks[field] == max(ranks.values())]
        # Beside an inference time, only a column that says so is the latency.
        if name == "latency" and "inference" in claims and max(ranks.values()) < 4:
            best = []
        if len(best) > 1:
            rival = f'and "{best[1].header.text}" could both be the {name.replace("_", " ")}'
            raise ask(best[0], rival, "active_power" if name == "power" else name, "metric")
        for field in fields:
            alone = replace(meanings[field], backend="", repeat="")
            meanings[field] = alone if field in best else _demoted(field, alone)


def _which_power(meanings: Meanings) -> None:
    """A column that only says `power` is told by the columns beside it, or else asked about."""
    taken = {meaning.name for meaning in meanings.values()}
    free = [name for name in ("average_power", "active_power") if name not in taken]
    for field, meaning in meanings.items():
        if meaning.role == "figure" and meaning.name == "power":
            if len(free) == 2 and "period" not in taken:
                doubt = "could be the power during inference, or its average over whole periods"
                raise ask(field, doubt, "active_power", "average_power")
            meanings[field] = replace(meaning, name=free[0]) if free else metric(field.header)


def _looks_measured(field: Field) -> bool:
    """Settings are round numbers that recur. Results are neither."""
    digits = [parts.digits for parts in field.amounts]
    distinct = [cells.value(text, ".") or 0.0 for text in set(digits)]
    odd = sum(bool(x % 0.25) if x < 500 else bool(x % 8 and x % 10) for x in distinct)
    return len(distinct) > max(1, min(len(digits) / 2, 50)) and 2 * odd > len(distinct)


def _by_values(meanings: Meanings) -> None:
    """A column that its header does not explain is a knob, unless it looks like a result."""
    unknown = [field for field, meaning in meanings.items() if meaning.role == "unknown"]
    doubtful = []
    for field in unknown:
        sample = field.sample
        if meanings[field].unit or _looks_measured(field):
            doubtful.append(field)
        elif not field.amounts and sum(cell.count(" ") for cell in sample) > 3 * len(sample) > 0:
            meanings[field] = Meaning("note")
        else:
            meanings[field] = replace(meanings[field], role="knob")
    for field in doubtful:
        knobs = [other.cells for other, meaning in meanings.items() if meaning.role == "knob"]
        apart = len(set(zip(*knobs, strict=True))) or 1
        needed = len(set(zip(field.cells, *knobs, strict=True))) > apart
        if needed and (not knobs or not _looks_measured(field)):
            meanings[field] = Meaning("knob", field.header.slug, field.header.unit)
        elif needed and not meanings[field].unit:
            raise ask(field, "could be a setting or a result", "knob", "metric")
        else:
            meanings[field] = metric(field.header)
