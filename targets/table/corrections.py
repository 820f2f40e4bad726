"""Applies what the user says of a table's columns and cells, before anything is guessed."""

from collections.abc import Mapping
from dataclasses import replace

from power.cells import is_blank, numeral
from power.errors import InputError
from power.headers import named, reference
from power.quantities import find_unit
from power.text import printable
from targets.table.annotations import GOAL, footnotes_in
from targets.table.fields import Field
from targets.table.outcomes import are_verdicts
from targets.table.settings import TableSettings
from targets.table.sheet import Sheet
from targets.table.vocabulary import guess, is_rate, without_false_unit

_THE_REST = "*"
_DITTOS = frozenset(['"', "''", "”", "〃", "ditto", "↑"])


def as_told(
    sheet: Sheet, settings: TableSettings
) -> tuple[list[Field], dict[Field, str], list[str]]:
    """Return the columns, their stated meanings, and readings of the rows that are left out.

    Titles, remarks and footnotes become columns too.
    """
    if not sheet.fields or not (sheet.has_header or settings.columns):
        last = f"column {max(len(sheet.fields), 1)}"
        raise InputError(
            'found no header, such as "core_clock [MHz],latency [ms]"; add one above the numbers, '
            f'or name the columns with flags, like --column "{last}=latency [ms]"'
        )
    headers = [field.header for field in sheet.fields]
    fields = [
        replace(
            field, header=without_false_unit(field.header), alias=reference(field.header, headers)
        )
        for field in sheet.fields
    ]
    for key, text in settings.cells.items():
        fields = _replaced(fields, key, text)
    fields = [_without_dittos(field) for field in fields]
    goals = _goals(fields)
    fields = _with_unit_columns([_without(field, goals) for field in fields])
    footnotes = footnotes_in(sheet.notes)
    fields += [remarks for field in fields if (remarks := field.remarks(footnotes))]
    if sheet.sections:
        fields.append(replace(_without(sheet.sections, goals), is_remark=True))
    return *_with_meanings(fields, settings.columns), list(dict.fromkeys(goals.values()))


def _goals(fields: list[Field]) -> dict[int, str]:
    """Find the rows with a label like `Target`, and say of each that it is left out."""
    goals = {}
    for field in fields:
        texts = {cell for cell in field.cells if cell[:1].isalpha()}
        labels = set(filter(GOAL.fullmatch, texts))
        if not labels or guess(field.header, None).role in ("status", "fault", "reason"):
            continue
        # Beside a host, a target is a device.
        if are_verdicts(field) or any(text.lower().startswith("host") for text in texts):
            continue
        for row, cell in enumerate(field.cells):
            if cell in labels:
                keep = field.replacing(cell, f"{printable(cell[:200])} build")
                goals[row] = (
                    f'left out as a goal: "{printable(cell[:60])}"; if it is a result, give {keep}'
                )
    if len(goals) == len(fields[0].cells):
        raise InputError(f"no row remains, since each is {goals[0]}")
    return goals


def _without(field: Field, rows: Mapping[int, str]) -> Field:
    if not rows:
        return field
    kept = [row for row in range(len(field.cells)) if row not in rows]
    return replace(
        field, cells=[field.cells[row] for row in kept], lines=[field.lines[row] for row in kept]
    )


def _without_dittos(field: Field) -> Field:
    if _DITTOS.isdisjoint(field.cells):
        return field
    above = ""
    return replace(field, cells=[above := above if c in _DITTOS else c for c in field.cells])


def _with_unit_columns(fields: list[Field]) -> list[Field]:
    """Join a column such as `PowerUnit` to the numbers on its left, if it is of one quantity."""
    joined = fields[:1]
    for field in fields[1:]:
        left = joined[-1]
        if field.header.words[-1:] in (["unit"], ["units"]) and left.numerals:
            symbols = {cell.rstrip(".") for cell in field.cells if not is_blank(cell)}
            kinds = {(u.dimension if (u := find_unit(s)) else is_rate(s)) for s in symbols}
            if len(kinds) == 1 and all(kinds):
                pairs = zip(left.cells, field.cells, strict=True)
                cells = [f"{n} {s}" if numeral(n) and not is_blank(s) else n for n, s in pairs]
                joined[-1] = replace(left, cells=cells)
                continue
        joined.append(field)
    return joined


def _replaced(fields: list[Field], key: str, text: str) -> list[Field]:
    """The key is a cell's text, which may follow the name of its column and a colon."""
    scoped = [field for field in fields if key.casefold().startswith(f"{field.alias}:".casefold())]
    changed = {}
    for field in scoped or fields:
        old = key[len(field.alias) + 1 :].strip() if scoped else key
        new = {cell: text for cell in set(field.cells) if printable(cell[:200]).strip() == old}
        if new:
            changed[field] = replace(field, cells=[new.get(cell, cell) for cell in field.cells])
    if not changed:
        raise InputError(f'--cell: no cell is "{printable(key)}"; write it as the table has it')
    return [changed.get(field, field) for field in fields]


def _with_meanings(
    fields: list[Field], columns: Mapping[str, str]
) -> tuple[list[Field], dict[Field, str]]:
    headers = [field.header for field in fields]
    texts = {
        named(headers, name, "--column"): text
        for name, text in columns.items()
        if name != _THE_REST
    }
    told, stated = [], {}
    for field in fields:
        text = texts.get(field.header, columns.get(_THE_REST, ""))
        first, _, rest = text.partition(",")
        if first.strip().lower() == "fill":
            field, text = field.filled(), rest.strip()
        told.append(field)
        if text:
            stated[field] = text
    return told, stated
