"""Chooses who quantizes and dequantizes in a stitched program, or leaves it to the firmware."""

import torch
from executorch.exir.dialects._ops import ops
from torch.fx import Node

from targets.models.lowering.backends import import_cadence
from targets.models.lowering.listing import kernel_name
from targets.models.lowering.stages import read_mark
from targets.models.lowering.stitch import Stitched
from targets.models.program import IO, SEAM


def move_quantizing(stitched: Stitched, backend: str) -> None:
    """Swaps the portable per-tensor kernels for Cortex-M's or Cadence's, which take the same."""
    if backend == "cmsis_nn":
        import executorch.backends.cortex_m.passes  # noqa: F401 - registers the operators

        library = ops.edge.cortex_m
    elif backend == "dsp":
        import_cadence()
        library = ops.edge.cadence
    else:
        return
    for node in stitched.graph.nodes:
        home, _, name = kernel_name(node).partition("::")
        movable = home == "quantized_decomposed" and name.endswith("quantize_per_tensor")
        if movable and node.args[5] in (torch.int8, torch.int16):
            node.target, node.kwargs = getattr(library, name).default, {}
            node.meta[IO] = True


def quantize_io(stitched: Stitched) -> dict[str, float]:
    """Makes inputs and outputs int8 where they are quantized at once. Returns their scales."""
    scales = {}
    for index, node in enumerate(stitched.inputs):
        taken = _through_seam(node)
        users = list(taken.users)
        alike = len({user.args[1:] for user in users}) == 1
        if alike and all(kernel_name(user).endswith(":quantize_per_tensor") for user in users):
            scales[f"input{index}_scale"], scales[f"input{index}_zp"] = users[0].args[1:3]
            for narrowed in {node, taken}:
                narrowed.meta["val"] = narrowed.meta["val"].to(users[0].meta["val"].dtype)
            for user in users:
                user.replace_all_uses_with(taken)
                stitched.graph.erase_node(user)
    for index, given in enumerate(stitched.outputs):
        node = given.all_input_nodes[0] if _is_seam(given) else given
        if kernel_name(node).endswith(":dequantize_per_tensor") and len(node.users) == 1:
            given.meta["val"] = given.meta["val"].to(node.all_input_nodes[0].meta["val"].dtype)
            scales[f"output{index}_scale"], scales[f"output{index}_zp"] = node.args[1:3]
            node.replace_all_uses_with(node.all_input_nodes[0])
            stitched.graph.erase_node(node)
    return scales  # type: ignore[return-value]


def _is_seam(node: Node) -> bool:
    return read_mark(node.meta.get("nn_module_stack"))[1] == SEAM


def _through_seam(node: Node) -> Node:
    """An input after the conversion of its layout, if that is all that takes it."""
    users = list(node.users)
    return users[0] if len(users) == 1 and _is_seam(users[0]) else node
