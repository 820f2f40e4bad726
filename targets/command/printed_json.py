"""Figures from JSON that a benchmark prints among its other output."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from power.errors import InputError, MeasurementError
from power.headers import split_header
from targets.figures import FIGURES, unit_of
from targets.trial.pattern import Readings, check_reading

_START = re.compile(r"^[ \t]*(?=\{|\[\s*\{)", re.MULTILINE)
_MOST_MISSES = 200


def documents(output: str) -> list[Any]:
    """Those that start a line: one, or one for each inference."""
    found, end, misses = [], 0, 0
    decoder = json.JSONDecoder()
    while misses < _MOST_MISSES and (start := _START.search(output, end)):
        try:
            document, end = decoder.raw_decode(output, start.end())
            found.append(document)
        except (ValueError, RecursionError):
            end, misses = start.end() + 1, misses + 1
    return found


def _split(name: str, path: str) -> tuple[list[str], str | None]:
    """The keys, and the unit from `time [us]` or `time_us`."""
    keys = re.sub(r"\s*\[[^\]]*\]$", "", path).split(".")
    unit = split_header(path)[1] if unit_of(name)[1] else None
    return keys, unit.symbol if unit else None


def check_paths(paths: Mapping[str, str]) -> None:
    for name, path in paths.items():
        symbol = _split(name, path)[1]
        try:
            check_reading(name, symbol)
        except InputError as error:
            raise InputError(f"json: {error}") from None
        if unit_of(name)[1] and not symbol:
            raise InputError(f'json.{name}: add the unit, as in "{path} [{unit_of(name)[0]}]"')


def _found(node: Any, keys: list[str]) -> Iterator[Any]:
    """A list stands for each of its items, unless the key is a number."""
    if not keys:
        yield node
    elif isinstance(node, dict) and keys[0] in node:
        yield from _found(node[keys[0]], keys[1:])
    elif isinstance(node, list) and re.fullmatch(r"\d{1,9}", keys[0], re.ASCII):
        for item in node[int(keys[0]) :][:1]:
            yield from _found(item, keys[1:])
    elif isinstance(node, list):
        for item in (item for item in node if isinstance(item, dict)):
            yield from _found(item, keys)


def _own_paths(found: list[Any]) -> dict[str, str]:
    """Keys that are ours, with any unit: `latency_ms`, `inference_us`, `metrics`, `output`."""
    paths = {}
    for item in (i for one in found for i in (one if isinstance(one, list) else [one])):
        for key, value in item.items() if isinstance(item, dict) else ():
            name, unit = split_header(key)
            if key == "output" or (unit and name in FIGURES):
                paths["output" if key == "output" else name] = key
            elif key == "metrics" and isinstance(value, dict):
                paths |= {f"metrics.{own}": f"metrics.{own}" for own in value if own.isidentifier()}
    return paths


def read_json(output: str, paths: Mapping[str, str]) -> Readings:
    found = documents(output)
    readings: Readings = {}
    for name, path in (paths or _own_paths(found)).items():
        keys, symbol = _split(name, path)
        values = [value for one in found for value in _found(one, keys) if value is not None]
        if name == "output":
            texts = [v if isinstance(v, str) else json.dumps(v) for v in values]
        else:
            flat = (x for value in values for x in (value if isinstance(value, list) else [value]))
            texts = [f"{x!s:.100} {symbol or ''}".strip() for x in flat]
        if texts:
            readings[name] = texts
        elif paths:
            raise MeasurementError(f"the command printed no JSON with {'.'.join(keys)}")
    return readings
