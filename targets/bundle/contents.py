"""The files of a bundle, made from a built model and its manifest."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import jinja2

from power.errors import InputError
from targets.bundle.manifest import NUMBERS, VECTORS, Manifest, aligned
from targets.bundle.symbols import c_value

INDEX = "bundle.json"
MAX_MODEL_BYTES = 64 << 20
AGENT = Path(__file__).parent.parent / "agent"
TEMPLATES = Path(__file__).parent / "templates"
_RUNNERS_RELEASE = "1.4"
_BYTES_PER_LINE = 24
# The port of the commands, the weights, the arena and the cache: 0 and 1 are SRAM's. From
# ExecuTorch's corstone_utils.cmake, and for Shared_Sram the defaults of Arm's driver.
_REGIONS = ("NPU_QCONFIG", "NPU_REGIONCFG_0", "NPU_REGIONCFG_1", "NPU_REGIONCFG_2")
_PORTS = {"Sram_Only": (1, 1, 0, 0), "Shared_Sram": (2, 3, 0, 1), "Dedicated_Sram": (3, 3, 3, 0)}


def _word(text: str) -> str:
    """Keep only what can end no comment, string or table cell."""
    return re.sub(r"[^\w.+-]", "_", text, flags=re.ASCII)


def _array(data: bytes) -> str:
    texts = [f"{byte}," for byte in range(256)]
    lines = (data[at : at + _BYTES_PER_LINE] for at in range(0, len(data), _BYTES_PER_LINE))
    return "".join("".join(map(texts.__getitem__, line)) + "\n" for line in lines)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters |= {"c": c_value, "word": _word, "array": _array, "single": "{:.9e}f".format}


def _vectors(model: Path, manifest: Manifest) -> bytes:
    path = model.with_suffix(VECTORS)
    vectors = path.read_bytes() if path.is_file() else b""
    if len(vectors) != manifest.vectors * manifest.offsets[-1]:
        raise InputError(f"{path}: is missing or cut short; restore it, or run the study again")
    return vectors


def _first_state(manifest: Manifest, index: int, vectors: bytes) -> bytes:
    """A stream starts as its first test vector does, or else from zeros."""
    taken, at = manifest.inputs[index], manifest.offsets[index]
    width = NUMBERS.get(taken.dtype, 1)
    zero = (taken.zero_point % 256**width).to_bytes(width, "little")
    state = vectors[at : at + taken.size] or zero * (taken.size // width)
    return state.ljust(aligned(taken.size), b"\0")


def contents(model: Path, settings: str, told: Mapping[str, str]) -> dict[str, bytes]:
    """Return each file by its path. The firmware can say that it was built with `told`."""
    if model.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{model}: is over the 64 MiB that a bundle's model may be")
    manifest, is_pte = replace(Manifest.load(model), model=model.name), model.suffix == ".pte"
    vectors = _vectors(model, manifest)
    states = [_first_state(manifest, fed.input, vectors) for fed in manifest.state]
    regions = dict(zip(_REGIONS, _PORTS.get(manifest.memory_mode or "", ()), strict=False))
    files = {manifest.model: model.read_bytes()}
    values = {
        "m": manifest,
        "model": files[manifest.model],
        "is_pte": is_pte,
        "release": _RUNNERS_RELEASE,
        "core": _word(manifest.core),
        "helium": manifest.instruction_set == "helium",
        "ethos": re.fullmatch(r"ethos-u(\d+)-(\d+)", manifest.npu or ""),
        "regions": regions,
        "numbers": NUMBERS,
        "vectors": vectors,
        "first_state": b"".join(states),
        "state_offsets": [0, *accumulate(map(len, states))],
        "told": {name: word for name, word in told.items() if re.fullmatch("[!-~]+", word)},
    }
    texts = {
        name.removesuffix(".jinja"): _ENVIRONMENT.get_template(name).render(values)
        for name in _ENVIRONMENT.list_templates(["jinja"])
    }
    texts["dse_settings.h"] = settings
    texts["operators.txt"] = "".join(f"{name}\n" for name in manifest.operators)
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    files |= {"vectors.bin": vectors} if vectors else {}
    for path in [*AGENT.glob("*.[ch]"), *(AGENT.glob("runner/dse_*") if is_pte else ())]:
        files[path.name] = path.read_bytes()
    files |= {f"zephyr/{path.name}": path.read_bytes() for path in AGENT.glob("zephyr/*")}
    index = manifest.data() | {"npu_regions": regions, "files": sorted([*files, INDEX])}
    return dict(sorted(files.items())) | {INDEX: f"{json.dumps(index, indent=2)}\n".encode()}


def write(files: Mapping[str, bytes], folder: Path) -> None:
    """Write a bundle into a new folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
