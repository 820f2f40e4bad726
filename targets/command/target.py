"""The command target: one trial from set-up to figures."""

import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from power.captures.trace_file import save_trace
from power.errors import BenchError, InputError, MeasurementError
from power.meters import open_meter
from power.meters.meter import Meter
from power.meters.settings import MeterSettings
from power.process import Outcome
from power.provenance import Provenance
from power.trace import Trace
from targets.bench.board import RefusedError
from targets.bench.roles import example_of
from targets.bench.settings import BenchSettings
from targets.command.changes import Changes
from targets.command.host import ConnectionLostError, Host
from targets.command.reading import read_output
from targets.command.settings import CommandSettings
from targets.command.timings import Printed
from targets.command.watts import idle_trace, power_figures
from targets.figures import show_figure
from targets.knobs import Config
from targets.result import Result
from targets.target import Context, Target
from targets.trial.images import Images, inputs_digest
from targets.trial.outputs import OutputCheck, WrongOutputError
from targets.trial.pattern import check_patterns
from targets.trial.template import (
    EVERYWHERE,
    check_placeholders,
    fill,
    names_in,
    respelled,
    words_of,
)
from targets.trial.watts import abandon

FILES = {"log": "commands.log", "trace": "power.trace"}
_HOPELESS_TRIALS = 5
_KEPT_SAMPLES = 200_000
_NOT_CONDITIONS = ("kind", "prefix", "remote_shell", "timeout", "undo", "inputs")
_SOURCES, _MODELS = (".py", ".sh", ".mlir"), (".tflite", ".pte", ".vmfb")
_NO_METER = "There is no meter, so this study measures latency only."


def _carried(settings: CommandSettings, context: Context) -> tuple[frozenset[str], bool]:
    """Checks the placeholders. Gives the knobs that need a build, and whether a model is built."""
    example = example_of(settings, context)
    known = {**EVERYWHERE, "image": "", **({"model": ""} if context.model else {}), **example}
    texts = {
        "build": words_of(settings.build),
        "write": words_of(settings.write.items()),
        "setup": words_of(settings.setup),
        "run": list(settings.run),
        "etdump": [settings.etdump or ""],
    }
    for key, words in texts.items():
        check_placeholders(key, words, known)
    check_placeholders("undo", words_of(settings.undo), EVERYWHERE)
    check_placeholders("prefix", settings.prefix or (), EVERYWHERE)
    check_patterns("results", settings.results)
    named, built = names_in(words_of(texts.values())), names_in(texts["build"])
    needs_model = "model" in named and "model" not in example
    if needs_model and context.model:
        built |= {knob.name for knob in context.model.knobs()}
    for knob in context.knobs:
        if len(knob.values) > 1 and knob.name not in named | built:
            raise InputError(
                f"space.{knob.name}: no command takes this knob; use {{{knob.name}}} in "
                "target.run, setup, write or build, or give it one value"
            )
    return frozenset(built & example.keys()), needs_model


class CommandTarget(Target):
    trial_seconds = 5.0

    def __init__(
        self, settings: CommandSettings, meter: MeterSettings | None, context: Context
    ) -> None:
        self._settings, self._meter_settings, self._context = settings, meter, context
        self.build_knobs, self._needs_model = _carried(settings, context)
        self.image_seconds = 30.0 if self.build_knobs else 0.0
        self._inputs = inputs_digest(settings.inputs, self._named_files(), context)
        prefix = fill(settings.prefix or (), EVERYWHERE)
        self._host = Host(prefix, settings.remote_shell, context.folder, settings.timeout)
        self._outputs = OutputCheck(
            settings.output, settings.output_tolerance, settings.output_knobs
        )
        self._stack = ExitStack()
        self._meter: Meter | None = None
        self._failures: list[str] | None = []
        """The reasons so far, without their numbers, until a trial works."""
        self._longest: float | None = None

    def _named_files(self) -> list[str]:
        """The scripts and models that commands name, but nothing that a command may write."""
        settings = self._settings
        words = words_of(settings.build, settings.setup, [settings.run])
        read = _SOURCES if settings.build or settings.setup else (*_SOURCES, *_MODELS)
        return [settings.run[0], *(w.rpartition("=")[2] for w in words if w.endswith(read))]

    def conditions(self) -> Mapping[str, str]:
        found = self._settings.conditions(_NOT_CONDITIONS) | {"target.inputs": self._inputs}
        return found | (self._meter_settings.conditions() if self._meter_settings else {})

    def open(self) -> None:
        settings, context = self._settings, self._context
        if self._meter_settings:
            self._meter = self._stack.enter_context(
                open_meter(self._meter_settings, context.folder)
            )
        building = BenchSettings.model_construct(
            build=settings.build, command_timeout=settings.timeout
        )
        self._images = Images(building, context, self._inputs)
        self._changes = Changes(settings, self._host, context.work)
        self._stack.callback(self._changes.undo)

    def close(self) -> None:
        self._stack.close()

    def evaluate(self, config: Config, folder: Path, *, thorough: bool = False) -> Result:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            result = self._with_retries(config, folder)
            self._failures = None
        except ConnectionLostError as error:
            raise BenchError(f"{error}; check target.prefix by hand") from None
        except WrongOutputError as error:
            result = Result(failure=str(error))
        except (RefusedError, MeasurementError) as error:
            result = Result(failure=str(error))
            if self._failures is not None:
                self._failures.append(re.sub(r"\d+", "", str(error)))
                if self._failures.count(self._failures[-1]) >= _HOPELESS_TRIALS:
                    raise BenchError(
                        f"no trial works: {error}; see {folder / FILES['log']}"
                    ) from None
        kept = {role: name for role, name in FILES.items() if (folder / name).exists()}
        return replace(result, files={**result.files, **kept})

    def check(self, config: Config, folder: Path) -> dict[str, str]:
        result = self.evaluate(config, folder)
        if result.failure:
            raise BenchError(f"{result.failure}; see {folder / FILES['log']}")
        read = (f"{name} {show_figure(name, one.value)}" for name, one in result.figures.items())
        meter = self._meter.identity if self._meter else "none, so latency only"
        doubts = "; ".join(text for text in result.warnings if text != _NO_METER)
        return {"command": ", ".join(read), "meter": meter} | ({"doubts": doubts} if doubts else {})

    def _with_retries(self, config: Config, folder: Path) -> Result:
        values, files = self._built(config, folder)
        faults: list[str] = []
        while True:
            try:
                result = self._attempt(config, values, folder)
            except MeasurementError as error:
                if len(faults) == self._settings.retries:
                    raise
                faults.append(f"measured again after a fault: {error}")
            else:
                return replace(result, warnings=(*result.warnings, *faults), files=files)

    def _built(self, config: Config, folder: Path) -> tuple[Config, dict[str, str]]:
        """What placeholders stand for, and the model's file if it is in the trial's folder."""
        spoken, model = respelled(config, self._settings.values), None
        if self._needs_model and self._context.model:
            build = self._context.model.build(config, folder)
            if build and build.failure:
                raise RefusedError(build.failure)
            if build is None or (model := build.file) is None:
                raise InputError("target: {model} needs a [model] that compiles on this device")
        built = {name: value for name, value in spoken.items() if name in self.build_knobs}
        image = self._images.get(built, model, folder / FILES["log"])
        files = {"model": model.name} if model and model.parent == folder else {}
        return {**image.values, **spoken}, files

    def _attempt(self, config: Config, values: Config, folder: Path) -> Result:
        settings, workload = self._settings, self._context.workload
        self._changes.apply(values, folder / FILES["log"])
        command = fill(settings.run, values)
        etdump = fill([settings.etdump], values)[0] if settings.etdump else None
        if etdump:
            self._host.remove(etdump)  # An earlier trial's must not pass for this one's.
        idle = idle_trace(self._meter) if self._meter and workload.period else None
        done, trace, elapsed = self._metered(command, folder / FILES["log"])
        printed = self._read(done, config, command, etdump)
        provenance: Provenance = "simulated" if settings.simulated else "measured"
        figures = printed.report.figures(provenance)
        warnings = [
            *printed.report.doubts(),
            *self._outputs.warnings(printed.report.output, config),
        ]
        if trace is not None:
            source = provenance if trace.provenance == "measured" else trace.provenance
            power, doubts, part = power_figures(printed, (trace, idle), elapsed, workload, source)
            figures, warnings = figures | power, [*warnings, *doubts]
            save_trace(part, folder / FILES["trace"], limit=_KEPT_SAMPLES)
        elif not any(name.endswith(("power", "energy")) for name in figures):
            warnings.append(_NO_METER)
        return Result(figures, warnings=tuple(warnings))

    def _metered(self, command: list[str], log: Path) -> tuple[Outcome, Trace | None, float]:
        if self._meter is None:
            return self._host.run(command, log), None, 0.0
        self._meter.start(self._longest and 1.5 * self._longest)
        began = time.monotonic()
        try:
            done = self._host.run(command, log)
        except Exception:
            abandon(self._meter)
            raise
        elapsed = time.monotonic() - began
        self._longest = max(elapsed, self._longest or 0.0)
        if done.failure:
            abandon(self._meter)
            return done, None, elapsed
        return done, self._meter.stop(), elapsed

    def _read(
        self, done: Outcome, config: Config, command: list[str], etdump: str | None
    ) -> Printed:
        """What the program does wrong, it would do again, so these faults are not retried."""
        if done.failure:
            raise RefusedError(done.failure)
        try:
            dump = self._host.read(etdump) if etdump else None
            return read_output(done.output, self._settings, config, command, dump)
        except ConnectionLostError:
            raise
        except MeasurementError as error:
            raise RefusedError(str(error)) from None
