"""Settles what every column means: by the user's map, by its header, or by its values."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from power.cells import number
from power.errors import InputError, choices_hint
from power.headers import header_of, named
from power.quantities import find_unit
from targets.figures import FIGURES, is_metric, unit_of
from targets.knobs import CLOCKS, KNOBS
from targets.table.fields import Field
from targets.table.vocabulary import CONVERTED, Meaning, guess, knob, lacking_unit, metric, slug

Meanings = dict[Field, Meaning]

_WORDS = (*FIGURES, "period", *KNOBS, "backend", "knob", "metric", "ignore")


def ask(field: Field, problem: str, *options: str) -> InputError:
    """Make a question to the user, with the flags that answer it."""
    flags = " or ".join(f'--column "{field.header.text}={option}"' for option in options)
    return InputError(
        f'column "{field.header.text}" {problem}; rename it, or say so with {flags} '
        "(in a study, under [target.columns])"
    )


def settle(fields: Sequence[Field], stated: Mapping[str, str]) -> Meanings:
    if not fields:
        raise InputError(
            "found no header; above the numbers, name each column and its unit, "
            'as in "core_clock [MHz],latency [ms],average_power [mW]"'
        )
    headers = [field.header for field in fields]
    mapped = {named(headers, name, "--column"): text for name, text in stated.items()}
    meanings = {
        field: _stated(field, mapped[field.header]) if field.header in mapped else _guessed(field)
        for field in fields
    }
    _one_column_a_figure(meanings)
    _which_power(meanings)
    _by_values(meanings)
    names = Counter((m.role, m.name, m.variant) for m in meanings.values() if m.name)
    for field, meaning in meanings.items():
        if names[meaning.role, meaning.name, meaning.variant] > 1:
            raise ask(field, f"is one of two that give {meaning.name}", "ignore")
    if not any(meaning.role == "figure" for meaning in meanings.values()):
        raise ask(fields[-1], "is no result, and nor is any other", "latency [ms]")
    return meanings


def _stated(field: Field, text: str) -> Meaning:
    said, unit = text.strip(), field.unit
    if said.endswith(("]", ")")):
        header = header_of(0, said)
        said, unit = header.name, header.unit or unit
    name = said.lower().replace("-", "_").replace(" ", "_")
    plain = {"ignore": Meaning("note"), "metric": metric(field.header), "knob": knob(field.header)}
    if name in plain:
        return plain[name]
    if is_metric(name):
        return Meaning("figure", said, field.header.unit, rank=99)
    if name.startswith(("backend.", "knob.")) or name in {*KNOBS, "backend"} - set(CLOCKS):
        return Meaning("knob", said.removeprefix("knob."), field.header.unit)
    if name not in _WORDS:
        hint = choices_hint(name, _WORDS)
        raise InputError(f'column "{field.header.text}": {text} is no meaning; {hint}')
    symbol, dimension, _ = unit_of("latency" if name == "period" else name)
    if name in CLOCKS:
        symbol, dimension = "MHz", "frequency"
    if dimension and not (unit and unit.dimension in (dimension, CONVERTED.get(dimension))):
        raise ask(field, f"needs a unit of {dimension}", f"{name} [{symbol}]")
    if name in CLOCKS:
        return Meaning("knob", name, unit)
    return Meaning("period" if name == "period" else "figure", name, unit, rank=99)


def _guessed(field: Field) -> Meaning:
    header, numeric = field.header, bool(field.numerals)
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
    if slug(header) == "error" and not numeric:
        return Meaning("reason")
    if field.sample and not numeric and not unit and meaning == metric(header):
        return Meaning("unknown", slug(header))
    return meaning


def _one_column_a_figure(meanings: Meanings) -> None:
    claims = defaultdict(list)
    for field, meaning in meanings.items():
        if meaning.role == "figure" and not is_metric(meaning.name):
            claims[meaning.name].append(field)
    for name, fields in claims.items():
        ranks = {field: meanings[field].rank for field in fields}
        kinds = {meanings[field].variant for field in fields}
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
            if field in best:
                meanings[field] = replace(meanings[field], backend="", repeat="")
            elif name == "latency" and ranks[field] <= 1:  # This time may be a setting.
                meanings[field] = Meaning("unknown", slug(field.header), field.unit)
            else:
                meanings[field] = metric(field.header)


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
    digits = [parts.digits for parts in field.numerals]
    distinct = [number(text) or 0.0 for text in set(digits)]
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
        elif not field.numerals and sum(cell.count(" ") for cell in sample) > 3 * len(sample) > 0:
            meanings[field] = Meaning("note")
        else:
            meanings[field] = replace(meanings[field], role="knob")
    for field in doubtful:
        knobs = [other.cells for other, meaning in meanings.items() if meaning.role == "knob"]
        apart = len(set(zip(*knobs, strict=True))) or 1
        needed = len(set(zip(field.cells, *knobs, strict=True))) > apart
        if needed and (not knobs or not _looks_measured(field)):
            meanings[field] = knob(field.header)
        elif needed and not meanings[field].unit:
            raise ask(field, "could be a setting or a result", "knob", "metric")
        else:
            meanings[field] = metric(field.header)
