"""eIQ Neutron without NXP's SDK: partitions by the operators that its backends list."""

import importlib.util
import re
from collections.abc import Sequence
from dataclasses import replace

from targets.models.program import IO, SEAM, Operator, Program, Tensor, live_bytes
from targets.models.request import Request

WITH_SDK = "Partitioned by ExecuTorch's NXP backend; Neutron's cycles are from the device profile."
_WITHOUT_SDK = (
    "Partitioned by Neutron's documented operator support, not by NXP's SDK, which may refuse "
    "more; Neutron's cycles are from the device profile."
)

# ExecuTorch 1.4's NXP backend, with the operators that its passes fuse or replace by these.
_ATEN = """
    abs _adaptive_avg_pool2d add addmm amax amin avg_pool2d bmm cat clamp clone _clone_dim_order
    constant_pad_nd convolution exp hardtanh leaky_relu log max_pool2d_with_indices maximum mean
    minimum mm mul neg permute_copy prelu relu sigmoid slice_copy _softmax sub sum tanh
    upsample_bilinear2d upsample_nearest2d view_copy
    as_strided_copy split_with_sizes_copy squeeze_copy unsqueeze_copy expand_copy
"""
# What that backend turns them into, for Neutron's converter.
_TFLITE = """
    ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D EXP
    FULLY_CONNECTED LEAKY_RELU LOG LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MUL NEG PAD PADV2 PRELU
    REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX
    SUB SUM TANH TRANSPOSE TRANSPOSE_CONV
"""
_SUPPORTED = {*_ATEN.split(), *_TFLITE.split()}
_KERNELS = "quantized_decomposed::"
_RECURRENT = ("(GRU)", "(LSTM)", "(RNN)", "(GRUCell)", "(LSTMCell)")


def on_paper(kind: str) -> bool:
    """Whether there is no compiler for this kind of NPU, so that only its partitions are known."""
    if kind == "neutron":  # ExecuTorch's backend knows only the i.MX RT700's
        return importlib.util.find_spec("eiq_neutron_sdk") is None
    return bool(kind) and not kind.startswith("ethos-u")


def paper_note(kind: str) -> str:
    if kind.startswith("neutron"):
        return _WITHOUT_SDK
    return (
        f"There is no compiler for {kind}: it is taken to run the operators that Neutron does, "
        "at the device profile's cycles."
    )


def refusal(op: Operator) -> str:
    """Why Neutron does not take an int8 operator; empty if it does."""
    if op.origin.endswith(_RECURRENT):
        return "NXP's quantizer leaves recurrent layers in float"
    return "" if op.name.rpartition(":")[2] in _SUPPORTED else "Neutron does not support it"


def numbered(operators: Sequence[Operator]) -> list[Operator]:
    """Makes each run of operators on the NPU a partition. Quantizing does not end a run."""
    partition = max((op.partition for op in operators if op.partition is not None), default=-1)
    done: list[Operator] = []
    running = False
    for op in operators:
        partition += op.backend == "npu" and not running
        running = running if op.is_glue and op.backend != "npu" else op.backend == "npu"
        done.append(replace(op, partition=partition) if op.backend == "npu" else op)
    return done


def partition_float(program: Program, request: Request) -> Program:
    """What quantizing and lowering these stages of a float program would give."""
    stages = {stage for stage, backend in request.backends.items() if backend == "npu"}
    made = {tensor.name for op in program.operators if op.origin != SEAM for tensor in op.outputs}
    operators: list[Operator] = []
    held: dict[str, set[bool]] = {}  # by tensor: whether it exists as int8, as float, or both
    for op in _fused(program.operators, stages):
        asked = op.stage in stages and op.origin != SEAM
        reason = refusal(op) if asked else op.reason
        on_npu = asked and not reason
        for tensor in (tensor for tensor in op.inputs if not tensor.constant):
            forms = held.setdefault(
                tensor.name, {on_npu and request.quantized_io and tensor.name not in made}
            )
            if on_npu not in forms:
                operators += _crossing(tensor, op.stage, on_npu, request.layout)
                forms.add(on_npu)
        held |= {tensor.name: {on_npu} for tensor in op.outputs}
        if on_npu:
            inputs, outputs = tuple(map(_int8, op.inputs)), tuple(map(_int8, op.outputs))
            op = replace(op, backend="npu", inputs=inputs, outputs=outputs)
        operators.append(replace(op, reason=reason))
    used = {tensor.name for op in operators for tensor in op.inputs}
    for op in [op for op in operators if op.backend == "npu" and not request.quantized_io]:
        if op.outputs and op.outputs[0].name not in used:
            operators += _crossing(op.outputs[0], op.stage, False, request.layout)
    on_cpu = {op.name for op in operators if op.backend != "npu"}
    return replace(
        program,
        operators=tuple(numbered(operators)),
        arena=live_bytes(operators),
        notes=(paper_note(request.npu),),
        kernels=tuple(name for name in program.kernels if name.partition(".")[0] in on_cpu),
    )


def _fused(operators: Sequence[Operator], stages: set[str]) -> list[Operator]:
    """Quantizing folds a batch norm and a clamping activation into the layer before them."""
    kept: list[Operator] = []
    for op in operators:
        follows = kept and kept[-1].macs and op.inputs[:1] == kept[-1].outputs
        if follows and op.stage in stages and re.search("batch_norm|:relu|hardtanh", op.name):
            kept[-1] = replace(kept[-1], outputs=op.outputs[:1])
        else:
            kept.append(op)
    return kept


def _int8(tensor: Tensor) -> Tensor:
    return replace(tensor, itemsize=1)


def _crossing(tensor: Tensor, stage: str, to_npu: bool, layout: str) -> list[Operator]:
    """What takes a tensor to the NPU or back."""
    wide, narrow = (replace(tensor, itemsize=4),), (_int8(tensor),)
    turned = [Operator("aten::permute_copy", stage, "npu", narrow, narrow)]
    turned *= tensor.has_layout and layout == "npu"
    if to_npu:
        return [Operator(f"{_KERNELS}quantize_per_tensor", stage, IO, wide, narrow), *turned]
    return [*turned, Operator(f"{_KERNELS}dequantize_per_tensor", stage, IO, narrow, wide)]
