"""A table whose columns include corners, as one set of results for each corner."""

from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np

from power.errors import InputError
from targets.corners import MAX_CORNERS, TEMPERATURE
from targets.knobs import Batch, Config
from targets.result import Column, Results
from targets.sheets.fields import Field, grouped
from targets.table.configurations import condition_of
from targets.table.roles import slug
from targets.table.rows import ONLY

_MOST_RESULTS = 2**21


def corner_column(fields: Sequence[Field], name: str) -> Field:
    """Find the column of one of the study's corners."""
    found = [field for field in fields if name.lower() in (slug(field.header), *field.header.words)]
    found = found or [field for field in fields if condition_of(field) == name]
    found = [field for field in found if field.header.name.lower() == name.lower()] or found
    if len(found) != 1:
        raise InputError(f"corners.{name}: no one column has this name; name it after its column")
    if name == TEMPERATURE and {"f", "k", "fahrenheit", "kelvin"} & set(found[0].header.words):
        raise InputError(f'corners.{name}: is in C, and "{found[0].header.text}" is not')
    return found[0]


def by_corner(
    results: Results, names: Collection[str], stated: Sequence[Config]
) -> tuple[tuple[Config, ...], list[Results]]:
    """Return the stated corners and all others in the table. An absent row has no figures."""
    batch, is_corner = results.batch, np.isin(results.batch.names, list(names))
    conditions = Batch(tuple(compress(batch.knobs, is_corner)), batch.codes[:, is_corner])
    settings = Batch(tuple(compress(batch.knobs, ~is_corner)), batch.codes[:, ~is_corner])
    if not settings.knobs:
        settings = Batch((ONLY,), np.zeros((len(batch), 1), dtype=int))
    seen = grouped(list(conditions.codes.T), len(batch))[0]
    if len(seen) > MAX_CORNERS:
        raise InputError(
            f"{', '.join(names)}: they make over {MAX_CORNERS} corners; give each corner one "
            "value, such as the chamber's setting and not its reading"
        )
    corners = [*stated, *(c for c in map(conditions.config, seen) if c not in stated)]
    first, groups = grouped(list(settings.codes.T), len(batch))
    if len(first) * len(corners) > _MOST_RESULTS:
        raise InputError(
            f"{', '.join(names)}: {len(first):,} configurations at {len(corners)} corners need far "
            "more rows than the table has; if that is a reading and no corner, make it a metric"
        )
    layers, blank = [], Column.of_figures([None])
    for corner in corners:
        rows, own = np.full(len(first), -1), np.flatnonzero(conditions.matches(corner))
        rows[groups[own]] = own
        layer = results.take(rows)
        columns = {name: column.patched(rows < 0, blank) for name, column in layer.columns.items()}
        codes = np.where(rows < 0, -1, layer.failure_codes)
        layers.append(Results(settings.take(first), columns, codes, layer.failures))
    return tuple(corners), layers
