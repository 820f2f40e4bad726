"""ExecuTorch's `executor_runner`, and the ETDump that it writes if built with the event tracer."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from power.errors import MeasurementError
from targets.command.presets.etdump import Event, read_etdump
from targets.command.printed import Printed
from targets.trial.alarms import too_few_times
from targets.trial.pattern import NUMBER
from targets.trial.report import Report, Timing, drift_of

_TOTAL = re.compile(rf"Model executed successfully (\d{{1,10}}) time\(s\) in ({NUMBER}) ms")
_EACH = re.compile(rf"Iteration \d+ of \d+: ({NUMBER}) ms")
_OF = re.compile(r"Iteration \d+ of (\d{1,10})")
_OUTPUT = re.compile(r"OutputX? 0: tensor\(sizes=\[[\d, ]*\], \[([^\]]*)\]")
_NANOSECOND = 1e-9
"""A tick, on Linux and Android."""
_MOST_PARTS = 16


def read(
    lines: Sequence[str], warmup: int, etdump: bytes | None, stages: Mapping[str, int]
) -> Printed:
    seconds = [float(found[1]) / 1e3 for line in lines if (found := _EACH.search(line))]
    parts: dict[str, Timing] = {}
    if etdump is not None:
        runs = [run for run in read_etdump(etdump) if any(e.name == "Method::execute" for e in run)]
        if not runs:
            raise MeasurementError("the ETDump has no Method::execute event")
        seconds = [
            e.ticks * _NANOSECOND for run in runs for e in run if e.name == "Method::execute"
        ]
        parts = _parts(runs[warmup:] or runs[-1:], stages)
    shown = _OUTPUT.search(" ".join(lines))
    output = shown and " ".join(shown[1].replace("...", "").replace(",", " ").split())
    report = Report(outputs=(output,) if output else ())
    if seconds:
        kept = seconds[warmup:] or seconds[-1:]
        report = replace(report, cold=max(seconds[:warmup], default=0.0))
        times = {"inference": Timing.of(kept), **parts}
        asked = max((int(found[1]) for line in lines if (found := _OF.search(line))), default=0)
        lacking = (too_few_times(len(seconds), asked),) if len(seconds) < asked else ()
        return Printed(replace(report, times=times, notices=drift_of(kept)), sum(seconds), lacking)
    totals = filter(None, map(_TOTAL.search, lines))
    total = max(totals, key=lambda one: float(one[2]) / (int(one[1]) or 1), default=None)
    if total is None or not int(total[1]):
        raise MeasurementError(
            "executor_runner printed no time; build it with EXECUTORCH_ENABLE_LOGGING, "
            "or name its ETDump with target.etdump"
        )
    frames, busy = int(total[1]), float(total[2]) / 1e3
    return Printed(replace(report, times={"inference": Timing(busy / frames, None, frames)}), busy)


def _calls(run: Sequence[Event], stages: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """Each instruction's part and ticks. Events within a call are in that call's time already."""
    kernels = {e.instruction: e.name for e in run if e.name.startswith("native_call_")}
    delegates = sorted({e.instruction for e in run if e.name == "DELEGATE_CALL"})
    numbers = {instruction: n for n, instruction in enumerate(delegates, 1)}
    for event in (e for e in run if e.name in ("OPERATOR_CALL", "DELEGATE_CALL")):
        begun = [(first, name) for name, first in stages.items() if first <= event.instruction]
        if begun:
            yield max(begun)[1], event.ticks
        elif event.name == "DELEGATE_CALL":
            yield f"delegate_{numbers[event.instruction]}", event.ticks
        else:
            kernel = kernels.get(event.instruction, "operators").removeprefix("native_call_")
            yield f"cpu_{kernel.partition('.')[0].strip('_')}", event.ticks


def _parts(runs: Sequence[Sequence[Event]], stages: Mapping[str, int]) -> dict[str, Timing]:
    ticks: Counter[str] = Counter()
    for run in runs:
        for part, count in _calls(run, stages):
            ticks[part] += count
    largest = {part for part, _ in ticks.most_common(max(_MOST_PARTS, len(stages)))}
    return {
        f"time.{part}": Timing(count * _NANOSECOND / len(runs), None, len(runs))
        for part, count in ticks.items()
        if part in largest
    }
