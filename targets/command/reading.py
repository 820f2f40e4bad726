"""From a benchmark's output to its report: by a preset, by patterns, by JSON, or by several."""

import math
from collections.abc import Sequence
from dataclasses import replace

from power.errors import MeasurementError
from targets.command.presets import executorch, iree, tflite
from targets.command.printed_json import read_json
from targets.command.settings import CommandSettings
from targets.command.timings import Printed, drift_of
from targets.knobs import Config
from targets.trial.pattern import Pattern, clean, read_all, to_si
from targets.trial.report import Report


def read_output(
    output: str,
    settings: CommandSettings,
    config: Config,
    command: Sequence[str] = (),
    etdump: bytes | None = None,
) -> Printed:
    lines = [clean(line) for line in output.splitlines()]
    known = _by_preset(lines, settings, command, etdump)
    readings = read_all(map(Pattern, settings.results), lines)
    if settings.paths or not (settings.results or settings.preset):
        readings |= read_json(output, settings.paths)
    warmup = settings.warmup or 0
    own = Report.of(readings, config, warmup)
    timed = next((name for name in ("inference", "latency") if name in readings), None)
    seconds = [to_si(timed, text, config) for text in readings[timed]] if timed else []
    report = Report(
        {**known.report.times, **own.times},
        {**known.report.values, **own.values},
        own.output or known.report.output,
        (*known.report.notices, *drift_of(seconds[warmup:])),
    )
    latency = report.latency
    if latency is None:
        raise MeasurementError(
            'the output has no latency; print {"latency_ms": 2.4}, or say where it is with '
            "target.results, target.json or target.preset"
        )
    if not 0 < latency.mean <= latency.longest * (1 + 1e-9) < math.inf:
        raise MeasurementError(f"{latency.mean:g} s is not a possible latency")
    report = replace(report, times={"inference": latency, **report.times})
    counted = sum(seconds) if len(seconds) > 1 else known.busy
    return Printed(report, settings.frames * latency.mean if settings.frames else counted)


def _by_preset(
    lines: Sequence[str], settings: CommandSettings, command: Sequence[str], etdump: bytes | None
) -> Printed:
    # Neither of these two programs warms up by itself.
    warmup = 1 if settings.warmup is None else settings.warmup
    if settings.preset == "executorch":
        return executorch.read(lines, warmup, etdump, settings.stages)
    if settings.preset == "iree":
        return iree.read(lines, warmup)
    return tflite.read(lines, command) if settings.preset == "tflite" else Printed(Report())
