"""The bench target: one trial from build to figures, and what to do when it goes wrong."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from power.captures.trace_file import save_trace
from power.errors import BenchError, InputError, MeasurementError
from power.meters import driver_of, open_meter
from power.meters.meter import Meter
from power.meters.settings import MeterSettings
from power.provenance import Provenance
from targets.bench.board import RefusedError
from targets.bench.measure import Measurement, Measurer
from targets.bench.proof import proof_of
from targets.bench.rig import Rig, UnreachableError
from targets.bench.roles import assign_roles
from targets.bench.settings import BenchSettings
from targets.bench.simulated import simulated_bench, specimen_of
from targets.knobs import Config, show_config
from targets.model import Build
from targets.result import Figure, Result
from targets.target import Context, Target
from targets.trial.images import Images, inputs_digest
from targets.trial.outputs import OutputCheck, WrongOutputError
from targets.trial.template import words_of

FILES = {"transcript": "transcript.txt", "trace": "power.trace", "log": "commands.log"}
_EMULATED = re.compile(r"qemu|renode|\bfvp|simulat|emulat", re.IGNORECASE)
_HOPELESS_TRIALS = 3
_KEPT_SAMPLES = 1_000_000
_NOT_CONDITIONS = (
    "kind", "port", "baud", "timeout", "command_timeout", "wake", "character_gap",
    "flash", "reset", "inputs", "input", "sim",
)  # fmt: skip


def _with_marker(meter: MeterSettings, protocol: str) -> MeterSettings:
    """On the meter's first pin, unless the study names another."""
    driver = driver_of(meter.kind)
    pins = driver.pins
    if driver.pin_gives_events:
        if meter.marker and protocol != "mlperf":
            raise InputError(
                f"meter.marker: a {meter.kind} meter only sees the pin fall, which suits MLPerf's "
                "energy mode alone; leave it out, and frames are found in the waveform"
            )
        pins = pins if protocol == "mlperf" and meter.options.get("encoding") != "binary" else ()
    return meter.model_copy(update={"marker": pins[0]}) if pins and not meter.marker else meter


def _with_port(settings: BenchSettings, meter: MeterSettings | None) -> BenchSettings:
    """The board is simulated when the meter is, or when nothing speaks of a real one."""
    real = settings.emulator or settings.flash if meter is None else meter.port != "sim"
    if settings.port is None and not real:
        settings = settings.model_copy(update={"port": "sim"})
    if meter and (settings.port == "sim") != (meter.port == "sim"):
        raise InputError(
            "target.port and meter.port: a simulated meter only measures the simulated board; make "
            'both "sim", or neither'
        )
    if settings.protocol == "none" and meter is None:
        raise InputError('target.protocol: with "none" only a meter sees the frames; add a [meter]')
    return settings


class Bench(Target):
    def __init__(
        self, settings: BenchSettings, meter: MeterSettings | None, context: Context
    ) -> None:
        self._settings = settings = _with_port(settings, meter)
        self._meter_settings = _with_marker(meter, settings.protocol) if meter else None
        self._context = context
        self._roles = assign_roles(settings, context)
        self._specimen = specimen_of(settings, context) if settings.port == "sim" else None
        if settings.input and not settings.input.is_file():
            raise InputError(f"target.input: there is no file {settings.input}")
        named = [] if settings.build else [*words_of(settings.flash), *(settings.emulator or ())]
        patterns = [*settings.inputs, *([str(settings.input.absolute())] if settings.input else [])]
        self._inputs = inputs_digest(patterns, named, context)
        self._outputs = OutputCheck(
            settings.output, settings.output_tolerance, settings.output_knobs
        )
        self._stack = ExitStack()
        self._meter: Meter | None = None
        self._worked: Config | None = None
        self._failed_trials = 0
        self._last: tuple[Measurement, set[str]] | None = None

        self.build_knobs = self._roles.build
        run_s = max(
            6 * (context.workload.period or 0), 2.0 if settings.protocol == "mlperf" else 0.4
        )
        self.trial_seconds = run_s + (settings.sim.delay or 0.0)
        quick = self._specimen or settings.emulator
        self.image_seconds = 0.0 if not self.build_knobs else 2.0 if quick else 60.0

    def conditions(self) -> Mapping[str, str]:
        found = self._settings.conditions(_NOT_CONDITIONS) | {"target.inputs": self._inputs}
        if self._specimen:
            sim = self._settings.sim
            found["target.sim"] = f"board {sim.board}, deviation {sim.deviation:g}"
        return found | (self._meter_settings.conditions() if self._meter_settings else {})

    def open(self) -> None:
        settings, meter, context = self._settings, self._meter_settings, self._context
        if self._specimen:
            simulated = simulated_bench(self._specimen, settings, meter, self.build_knobs)
            settings, meter = self._stack.enter_context(simulated)
        # First in and last out, since closing a PPK2 cuts the board's power.
        self._meter = (
            self._stack.enter_context(open_meter(meter, context.folder)) if meter else None
        )
        if not (settings.port or settings.emulator or settings.protocol == "none"):
            raise InputError("target.port: name the board's serial port; `dse devices` lists them")
        self._images = Images(settings, context, self._inputs)
        self._rig = Rig(settings, context.folder)
        self._stack.callback(self._rig.close)

    def close(self) -> None:
        self._stack.close()

    def evaluate(self, config: Config, folder: Path, *, thorough: bool = False) -> Result:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            result = self._with_retries(config, folder, thorough)
            self._worked = config
        except (RefusedError, WrongOutputError) as error:
            result = Result(failure=str(error))
        except MeasurementError as error:
            self._prove_alive(error, config, folder)
            result = Result(failure=str(error))
        finally:
            text = self._rig.link.transcript.take()
            (folder / FILES["transcript"]).write_text(text, encoding="utf-8")
        kept = {role: name for role, name in FILES.items() if (folder / name).exists()}
        return replace(result, files={**result.files, **kept})

    def check(self, config: Config, folder: Path) -> dict[str, str]:
        result = self.evaluate(config, folder)
        if result.failure or self._last is None:
            raise BenchError(f"{result.failure}; see {folder / FILES['transcript']}")
        taken, unread = self._last
        return proof_of(self._rig.identity, self._meter, taken, unread, bool(self._settings.output))

    def _prove_alive(self, error: MeasurementError, config: Config, folder: Path) -> None:
        """Tell a bad configuration from a dead bench, by going back to one that worked."""
        self._failed_trials += 1
        where = f"see {folder / FILES['transcript']}"
        if self._worked is None:
            if isinstance(error, UnreachableError) or self._failed_trials >= _HOPELESS_TRIALS:
                raise BenchError(f"{error} (with {show_config(config)}; {where})") from None
            return
        self._rig.link.transcript.add("#", f"checking the bench with {show_config(self._worked)}")
        try:
            self._with_retries(self._worked, folder / "control", False)
        except (MeasurementError, RefusedError, WrongOutputError) as again:
            raise BenchError(f"the bench has stopped working: {again} ({where})") from None

    def _with_retries(self, config: Config, folder: Path, thorough: bool) -> Result:
        build = self._build_model(config, folder)
        faults: list[str] = []
        while True:
            try:
                result = self._attempt(config, build, folder, thorough)
            except MeasurementError as error:
                self._rig.link.transcript.add("#", f"fault: {error}")
                self._rig.note(fault=True)
                if len(faults) == self._settings.retries:
                    raise
                faults.append(f"measured again after a fault: {error}")
            else:
                self._rig.note(fault=False)
                return replace(result, warnings=(*result.warnings, *dict.fromkeys(faults)))

    def _build_model(self, config: Config, folder: Path) -> Build:
        model = self._context.model
        if model is None or not self._roles.needs_model or self._specimen:
            return Build()
        build = model.build(config, folder)
        if build and build.failure:
            raise RefusedError(build.failure)
        if build is None or build.file is None:
            raise InputError(
                "target: {model} needs a [model] that compiles to a file on this device"
            )
        return build

    def _attempt(self, config: Config, build: Build, folder: Path, thorough: bool) -> Result:
        rig, roles, log = self._rig, self._roles, folder / FILES["log"]
        spoken = rig.board.spoken(config)
        built = {name: value for name, value in spoken.items() if name in roles.build}
        rig.bring_up(self._images.get(built, build.file, log), log)
        sent = {name: value for name, value in config.items() if name not in roles.build}
        rig.board.apply(config if self._settings.shell else sent, roles.fixed)
        taken = Measurer(rig.board, self._meter, self._context.workload).measure(config, thorough)
        # Afterwards, so that a restart in between, or a clock lost in sleep, shows too.
        unread = sent.keys() - roles.fixed - rig.board.read_back(config)
        self._last = taken, unread

        figures = taken.figures(self._provenance(), self._context.workload.period)
        if build.sqnr_db is not None:
            figures.setdefault("sqnr", Figure.exact(build.sqnr_db, "simulated"))
        warnings = [*build.warnings, *taken.report.doubts(), *taken.warnings]
        warnings += taken.watts.warnings if taken.watts else ()
        warnings += [f"not read back: {', '.join(sorted(unread))}"] if unread else []
        warnings += self._outputs.warnings(taken.report.output, config)
        if taken.trace is not None:
            folder.mkdir(parents=True, exist_ok=True)
            save_trace(taken.trace, folder / FILES["trace"], limit=_KEPT_SAMPLES)
        files = {"model": build.file.name} if build.file and build.file.parent == folder else {}
        return Result(figures, warnings=tuple(warnings), files=files)

    def _provenance(self) -> Provenance:
        settings = self._settings
        declared = settings.simulated or settings.emulator or self._specimen
        shown = _EMULATED.search(self._rig.identity) or (self._meter and self._meter.simulated)
        return "simulated" if declared or shown else "measured"
