"""What is doubtful about an inspected model, and what to try next."""

from collections import defaultdict
from collections.abc import Iterator

from dse.inspection.inspection import Inspection, examine
from power.notice import Notice
from power.text import counted
from targets.figures import show_figure
from targets.knobs import knobs_with, show_config
from targets.models.npus.base import FLOAT
from targets.models.sources.file_models import PteModel
from targets.models.sources.torch_model import TorchModel

_WORTH = 0.05
"""The share of the latency below which a change is not worth a line."""


def warnings(found: Inspection) -> list[Notice]:
    device, said = found.subject.device, list(found.compiled.warnings)
    on_npu = [op for op in found.operators if op.backend == "npu"]
    if device.npu and "npu" in found.config.values() and found.operators and not on_npu:
        text = "nothing runs on the NPU: the whole model falls back to the CPU"
        said.append(Notice("npu_unused", text))
    count = sum(op.per_channel for op in on_npu)
    if device.npu and device.npu.per_tensor and count:
        text = (
            f"per-channel quantization in {counted(count, 'operator')}: the delegate of "
            f"{device.name} wants per-tensor, and may silently leave them on the CPU"
        )
        said.append(Notice("per_channel", text))
    return said


def advice(found: Inspection) -> list[str]:
    """Each saving is estimated by compiling that change, where that takes no new lowering."""
    latency = found.value("inference")
    if not latency:
        return []
    return [*_on_fallbacks(found, latency), *_on_glue(found, latency), *_on_knobs(found, latency)]


def _on_fallbacks(found: Inspection, latency: float) -> Iterator[str]:
    model = found.subject.model
    if isinstance(model, PteModel):
        if found.fallbacks:
            yield "Inspect the PyTorch model, to see what the NPU could take and why not the rest."
        return
    times: dict[str, float] = defaultdict(float)
    for op in found.fallbacks:
        named = f"module {op.origin}" if op.origin.endswith(")") else op.name
        times["" if op.reason == FLOAT else named] += found.seconds(op) or 0.0
    for name, time in sorted(times.items(), key=lambda item: -item[1])[:2]:
        share = f"{time / latency:.0%} of the time"
        if time < _WORTH * latency:
            continue
        if name.endswith("Cell)") and isinstance(model, TorchModel) and model.npu.takes_rnns:
            yield f"Replace {name} with nn.GRU or nn.LSTM, which the NPU takes: it is {share}."
        elif name:
            yield f"Replace {name} with operators that the backend takes: it is {share}."
        else:
            yield f"Quantize the whole model to int8, inputs included: floats take {share}."


def _on_glue(found: Inspection, latency: float) -> Iterator[str]:
    if not isinstance(found.subject.model, TorchModel):
        return
    share = (found.value("time.io") or 0.0) / latency
    if share >= _WORTH and found.partitions == 1 and not found.subject.settings.quantized_io:
        yield f"Pass int8 tensors (model.quantized_io): quantizing is {share:.0%} of the time."
    if found.config.get("layout", "channels_last") != "channels_last":
        yield "Pass images as NHWC (--set layout=channels_last), so that nobody converts them."


def _on_knobs(found: Inspection, latency: float) -> Iterator[str]:
    for knob in found.subject.model.knobs():
        if knob.name in knobs_with("memory", "handover"):
            others = [{knob.name: v} for v in knob.values if v != found.config[knob.name]]
            for change in others:
                tried = examine(found.subject, {**found.config, **change})
                time = tried.value("inference")
                if time and not tried.obstacle and time < (1 - _WORTH) * latency:
                    ram = show_figure("ram", tried.value("ram") or 0.0)
                    shown = show_figure("latency", time)
                    yield f"--set {show_config(change)} takes {shown}, with {ram} of RAM."
