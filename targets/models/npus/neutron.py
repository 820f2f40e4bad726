"""NXP's eIQ Neutron. Without NXP's SDK, it is partitioned by the operators that it lists."""

import importlib.util
from collections.abc import Sequence
from typing import Any

from targets.models.npus.base import NpuCompiler
from targets.models.program import Operator
from targets.models.request import NpuLowering

_SDK_TARGETS = {"neutron": "imxrt700"}
"""The kinds that ExecuTorch's backend can compile for, with the SDK's name for each."""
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
_RECURRENT = ("(GRU)", "(LSTM)", "(RNN)", "(GRUCell)", "(LSTMCell)")


class Neutron(NpuCompiler):
    note = (
        "Partitioned by Neutron's documented operator support, not by NXP's SDK, which may "
        "refuse more; Neutron's cycles are from the device profile."
    )

    @property
    def lowering(self) -> str:
        installed = self.kind in _SDK_TARGETS and importlib.util.find_spec("eiq_neutron_sdk")
        return f"{__name__}:NxpLowering" if installed else ""

    def refusal(self, op: Operator) -> str:
        if op.origin.endswith(_RECURRENT):
            return "NXP's quantizer leaves recurrent layers in float"
        return "" if op.name.rpartition(":")[2] in _SUPPORTED else "Neutron does not support it"


class NxpLowering(NpuLowering):
    notes = (
        "Partitioned by ExecuTorch's NXP backend; Neutron's cycles are from the device profile.",
    )

    def lower(self, model: Any, samples: Sequence[Any]) -> Any:
        from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
        from executorch.backends.nxp.edge_passes import neutron_edge_pass_manager as passes
        from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner
        from executorch.backends.nxp.nxp_backend import generate_neutron_compile_spec
        from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer

        from targets.models.lowering.backends import delegate, quantize

        target = _SDK_TARGETS[self.request.npu]
        chip = NeutronTargetSpec(target)
        program = quantize(model, samples, NeutronQuantizer(chip), strict=True)
        partitioner = NeutronPartitioner(
            generate_neutron_compile_spec(target),
            chip,
            post_quantization_state_dict=program.state_dict,
        )
        return delegate(program, partitioner, transform_passes=passes.NeutronEdgePassManager())


class UnknownNpu(Neutron):
    """An NPU of which nothing is known but its profile is taken to be like Neutron."""

    note = (
        "There is no compiler for {kind}: it is taken to run the operators that Neutron does, at "
        "the device profile's cycles."
    )
