"""The [model] table of a study file."""

from pydantic import Field

from power.settings import Section


class ModelSettings(Section):
    source: str = Field(min_length=1)
    """`file.py:function`, a .pt2, .pte or .tflite file, or a table of stage costs."""
    stages: tuple[str, ...] = ()
    """The modules at which stages begin. By default, the top-level ones."""
    calibration: str | None = None
    """A .npy or .npz file of example inputs, stacked along a first axis."""
    quantized_io: bool = False
    """Whether the firmware passes int8 tensors, which saves quantizing them."""
    kernels: tuple[str, ...] = ()
    """Kernels that the firmware adds to the runtime's own, like `aten::avg_pool3d.out`."""
