"""TensorFlow Lite's and LiteRT's `benchmark_model`."""

import re
from collections.abc import Sequence

from power.errors import MeasurementError
from power.notice import Notice
from targets.command.printed import Printed
from targets.figures import DELEGATED, OPERATORS
from targets.trial.alarms import unread
from targets.trial.pattern import NUMBER
from targets.trial.report import Report, Timing, drift_notice

_MICROSECOND = 1e-6
_STATISTIC = re.compile(rf"\b(count|first|curr|min|max|avg|std)=({NUMBER})")
_MEAN = re.compile(rf"Inference \(avg\): ({NUMBER})")
_REPLACED = re.compile(r"Replacing (\d{1,9}) out of (\d{1,9}) node\(s\) with delegate \((.*?)\)")
_DELEGATED = re.compile(
    r"(\d{1,9}) nodes delegated out of (\d{1,9}) nodes(?: with (\d{1,9}) partitions)?"
)
_APPLIED = re.compile(r"the model graph will (not be|be partially|be completely) executed")
_TEFLON = re.compile(r"\d{1,9} \S{1,40} +(?:v\d{1,3} +)?(un)?supported +in:")
_PRECOMPILED = re.compile(r"neutron|ethos", re.IGNORECASE)


def read(lines: Sequence[str], command: Sequence[str]) -> Printed:
    # Lines of the operators' profile have the same form, after a word of their own.
    runs = [
        {name: float(number) for name, number in _STATISTIC.findall(line)}
        for line in lines
        if re.search(r"(^|INFO: |tflite *: )count=\d+ (first|curr)=", line)
    ]
    means = [float(found[1]) for line in lines if (found := _MEAN.search(line))]
    if not means or not 0 < means[-1] < 1e15:
        raise MeasurementError("benchmark_model printed no line with `Inference (avg)`")
    # The first line is the warm-up's.
    last = runs[-1] if runs and 1 <= runs[-1].get("count", 0) < 1e12 else {}
    worst = last.get("max", last.get("curr"))
    frames = int(last.get("count", 1))
    longest = None if worst is None else max(worst, means[-1]) * _MICROSECOND
    timing = Timing(means[-1] * _MICROSECOND, longest, frames)
    counts, notices = _delegation(
        [line for line in lines if "xnnpack" not in line.lower()], command
    )
    values = {name: [count] for name, count in counts.items()}
    cold = sum(run.get("max", run.get("curr", 0)) for run in runs[-2:-1]) * _MICROSECOND
    report = Report({"inference": timing}, values, notices=(*notices, *_drift(runs)), cold=cold)
    warming = sum(run.get("count", 0) * run.get("avg", 0) for run in runs[-2:-1]) * _MICROSECOND
    busy = warming + timing.mean * frames if last else None
    earlier = [line for line in lines if _MEAN.search(line)][:-1]
    return Printed(report, busy, tuple(map(unread, earlier[:1])))


def _drift(runs: Sequence[dict[str, float]]) -> list[Notice]:
    """Only the first and the last time are printed, so the warm-up's last must agree."""
    if len(runs) < 2 or not {"first", "curr", "avg", "std"} <= runs[-1].keys():
        return []
    first, last, mean, deviation = (runs[-1][key] for key in ("first", "curr", "avg", "std"))
    early = max(first, runs[-2].get("curr", first))
    rising = first > 0 and early < mean - 0.9 * deviation and last > max(mean, 1.1 * early)
    return [drift_notice("latency", first * _MICROSECOND, last * _MICROSECOND)] if rising else []


def _delegation(
    lines: Sequence[str], command: Sequence[str]
) -> tuple[dict[str, float], list[Notice]]:
    """Of a delegate other than XNNPACK, which is the CPU."""
    for line in lines:
        if found := _DELEGATED.search(line):
            taken, total = float(found[1]), float(found[2])
            if 0 < taken <= float(found[3] or 0) and _PRECOMPILED.search(line):
                # Their converters have made one node of each partition, however large.
                left = f"{total - taken:.0f} nodes of the converted model run on the CPU"
                counts = {"metrics.partitions": taken, "metrics.cpu_nodes": total - taken}
                return counts, [Notice("partly_delegated", left)] if total > taken else []
            return {DELEGATED: taken, OPERATORS: total}, []
    if found := next(filter(None, map(_REPLACED.search, lines)), None):
        return {DELEGATED: float(found[1]), OPERATORS: float(found[2])}, []
    if listed := [not found[1] for line in lines if (found := _TEFLON.match(line))]:
        return {DELEGATED: float(sum(listed)), OPERATORS: float(len(listed))}, []
    applied = {found[1] for line in lines if (found := _APPLIED.search(line))}
    if "be partially" in applied:
        hint = "for Teflon, start the command with env TEFLON_DEBUG=verbose"
        text = f"the delegate took part of the model, and does not say how much; {hint}"
        return {}, [Notice("partly_delegated", text)]
    asked = any(re.match(r"--external_delegate_path=.", word) for word in command)
    nothing = "be completely" not in applied and (asked or applied)
    return {DELEGATED: 0.0} if nothing else {}, []
