"""Which library each ExecuTorch kernel is in, and which kernels the runtime lacks."""

import importlib.util
import re
from collections.abc import Iterable
from pathlib import Path

from targets.models.program import IO

_BACKENDS = {"cortex_m": "cmsis_nn", "cortex_m_ns": "cmsis_nn", "cadence": "dsp"}
_LISTS = (
    "kernels/portable/functions.yaml",
    "kernels/quantized/quantized.yaml",
    "backends/cortex_m/ops/operators.yaml",
    "backends/cadence/aot/functions.yaml",
    "backends/cadence/aot/functions_hifi.yaml",
)
_BUILT_IN = ("executorch_prim::", "aten::sym_", "aten::_local_scalar_dense")


def backend_of(kernel: str) -> str:
    library = kernel.partition("::")[0]
    return IO if library == "quantized_decomposed" else _BACKENDS.get(library, "portable")


def missing_kernels(kernels: Iterable[str]) -> list[str]:
    """Those, named like `aten::add.out`, that the installed ExecuTorch lists no kernel for."""
    spec = importlib.util.find_spec("executorch")
    folders = spec.submodule_search_locations if spec else None
    files = [Path(folder, name) for folder in folders or () for name in _LISTS]
    text = "\n".join(file.read_text(encoding="utf-8") for file in files if file.is_file())
    listed = re.findall(r"^- (?:op|func): *([\w:.]+)", text, re.MULTILINE)
    known = {name if "::" in name else f"aten::{name}" for name in listed}
    unknown = {kernel for kernel in kernels if not kernel.startswith(_BUILT_IN)} - known
    return sorted(unknown) if known else []
