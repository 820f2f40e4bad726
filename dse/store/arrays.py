"""Results that cover a whole space, stored as arrays: as Optuna trials they would take hours."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dse.results.plan import Record
from dse.store.files import pack, replacing, unpack
from dse.store.schema import StoredHeader
from power.errors import InputError
from targets.knobs import Batch
from targets.result import Column, Results


def save_arrays(path: Path, series: str, results: Results, builds: Sequence[Record]) -> None:
    header = {
        "series": series,
        "knobs": results.batch.knobs,
        "figures": tuple(results.columns),
        "failures": results.failures,
        "builds": builds,
    }
    text = json.dumps(pack(StoredHeader.of(header)))
    arrays: dict[str, Any] = {
        "header": np.frombuffer(text.encode(), dtype=np.uint8),
        "codes": results.batch.codes,
        "failure_codes": results.failure_codes,
    }
    for index, column in enumerate(results.columns.values()):
        arrays |= {f"value{index}": column.value, f"provenance{index}": column.provenance}
        if column.low is not column.value:
            arrays |= {f"low{index}": column.low, f"high{index}": column.high}
    with replacing(path) as file:
        np.savez(file, **arrays)


def load_arrays(path: Path, series: str) -> tuple[Results, list[Record]]:
    """Return the results, and the records of those configurations that were really built."""
    try:
        with np.load(path) as file:
            header = unpack(StoredHeader, file["header"].tobytes(), path)
            columns = {}
            for index, name in enumerate(header["figures"]):
                value = file[f"value{index}"]
                low, high = (file.get(f"{end}{index}", value) for end in ("low", "high"))
                columns[name] = Column(value, low, high, file[f"provenance{index}"])
            batch = Batch(header["knobs"], file["codes"])
            results = Results(batch, columns, file["failure_codes"], header["failures"])
    except InputError:
        raise
    except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        raise InputError(f"{path}: missing or damaged; run the study again") from None
    if header["series"] != series:
        raise InputError(f"{path}: the run was cut short after its study changed; run it again")
    return results, list(header["builds"])
