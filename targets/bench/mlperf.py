"""The MLPerf Tiny device protocol (mlcommons/tiny, benchmark/api/internally_implemented.cpp)."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from power.analysis import Analysis
from power.delimited import text_of
from power.errors import InputError, MeasurementError
from power.interval import Interval
from power.notice import Notice
from targets.bench.board import ASK_AGAIN_S, Board, Schedule, SilenceError
from targets.knobs import Config
from targets.trial.errors import CrashError
from targets.trial.pattern import NUMBER
from targets.trial.report import Report, Timing

_BYTES_PER_LINE = 26
_MAX_INPUT_BYTES = 1 << 20
_MAX_LOG = 1 << 26
_TIMER_WRAP = 2**32
_USUAL_BAUD = 115200
_CHARACTERS_IN_WINDOW = 22
"""The first timestamp's line, which the firmware prints after it has read the timer."""


def _found(pattern: str, lines: Sequence[str]) -> list[str]:
    return [match[1] for line in lines if (match := re.search(pattern, line))]


def parse_infer(lines: Sequence[str], inferences: int, baud: int) -> Report:
    """Read the reply to `infer`. In energy mode it holds no times, since the pin gives them."""
    outputs = _found(rf"m-results-\[((?:{NUMBER},? ?)*)\]$", lines)
    if _found(r"m-infer-start-(\d+)$", lines) != [str(inferences)] or not outputs:
        raise MeasurementError('the reply to "infer" is damaged or incomplete')
    laps = [int(text) for text in _found(r"m-lap-us-(-?[0-9]{1,20})$", lines)]
    if not _found("(m-lap)", lines):
        return Report(outputs=(outputs[-1],))
    if len(laps) != 2:
        raise MeasurementError('the reply to "infer" does not have two sound timestamps')
    window = (laps[1] - laps[0]) % _TIMER_WRAP * 1e-6
    if not window:
        raise MeasurementError("the two timestamps are the same; is the timer running?")
    if window > _TIMER_WRAP / 2 * 1e-6:  # as from a cycle counter divided by its rate
        raise MeasurementError("the timer went back: th_timestamp must wrap at 2^32 microseconds")
    # The rules allow a timer of 1 kHz.
    tick = 1e-3 if laps[0] % 1000 == laps[1] % 1000 else 1e-6
    doubt = tick + _CHARACTERS_IN_WINDOW * 10 / baud
    timing = Timing(window / inferences, None, inferences, doubt / inferences)
    return Report({"inference": timing}, outputs=(outputs[-1],))


def parse_log(text: str) -> list[Timing]:
    """Read each timed run of inferences in a saved transcript, such as EnergyRunner's log.txt."""
    found: list[Timing] = []
    for reply in re.split(r"(?=m-infer-start-\d{1,9}\b)", text)[1:]:
        lines = [line.strip() for line in reply.splitlines()]
        end = next((n for n, line in enumerate(lines) if "m-results-" in line), len(lines))
        count = int(re.findall(r"\d+", lines[0])[0])
        found += parse_infer(lines[: end + 1], count, _USUAL_BAUD).times.values() if count else ()
    return found


def analyze_log(path: Path) -> Analysis | None:
    """Score a session in performance mode by its median window. None for any other file."""
    log = path / "log.txt" if path.is_dir() else path
    if not log.is_file() or log.suffix not in (".txt", ".log") or log.stat().st_size > _MAX_LOG:
        return None
    text = text_of(log.read_bytes())
    if "m-lap" not in text and path.is_dir() and any(path.glob("*-energy.bin")):
        return None
    if "m-lap" not in text and "m-timestamp-mode-energy" in text:
        raise InputError(
            f"{log}: the firmware is in energy mode, which prints no times; analyse the folder "
            "that has the meter's trace too, or build it with EE_CFG_ENERGY_MODE set to 0"
        )
    try:
        windows = sorted(parse_log(text), key=lambda timing: timing.mean)
    except MeasurementError as error:
        raise InputError(f"{log}: {error}; run the benchmark again") from None
    if not windows:
        return None
    times, slack = [window.mean for window in windows], max(w.resolution for w in windows)
    no_power = "this is a transcript of MLPerf's performance mode, which has no power"
    return Analysis(
        source=str(path),
        provenance="imported",
        samples=0,
        lost_samples=0,
        duration=None,
        mean_current=None,
        accuracy=None,
        notices=(Notice("no_meter", no_power),),
        latency=Interval(median(times), times[0] - slack, times[-1] + slack),
    )


class MlperfBoard(Board):
    """It has no run-time knobs and no period: inferences run back to back."""

    marks_frames = False
    shortest_run = 1.0
    other_bauds = (9600,)  # the reference firmware's, in energy mode
    waking = " "  # the API's parser reads through a null pointer if a command is empty
    _loaded = False

    def _ask(self, command: str, seconds: float | None = None) -> list[str]:
        self.say(command, "%")
        lines: list[str] = []
        for line in self.link.lines(seconds or self.settings.timeout):
            if "m-init-done" in line:
                raise CrashError("the board restarted")
            if line.endswith("m-ready"):
                if errors := _found(r"(?:^|\W)(e-\[.*|Supplied buffer size.*)", lines):
                    error = errors[0][:100]
                    raise MeasurementError(f'the board answers "{command[:20]}" with {error}')
                return lines
            lines.append(line)
        raise SilenceError(f'the board did not answer "{command.split()[0]}" in time')

    def greet(self) -> str:
        self._loaded = False
        self.link.discard(0.05)
        names = _found(r"m-name-.*?\[(.*)\]", self._ask("name", ASK_AGAIN_S))
        self.link.discard(0.05)  # a slow board may still be answering an earlier try
        models = _found(r"m-model-\[(.*)\]", self._ask("profile")) if names else []
        if not models:
            raise SilenceError("the board does not give its name and model")
        return f"{names[0]}, model {models[0]}"

    def _load_input(self) -> None:
        path = self.settings.input
        if path is None or self._loaded:
            return
        if not 0 < path.stat().st_size <= _MAX_INPUT_BYTES:
            raise InputError(f"target.input: {path} must hold one input tensor, of up to 1 MiB")
        data = path.read_bytes()
        lines = self._ask(f"db load {len(data)}")
        for start in range(0, len(data), _BYTES_PER_LINE):
            lines = self._ask(f"db {data[start : start + _BYTES_PER_LINE].hex()}")
        if not _found("(m-load-done)", lines):
            raise MeasurementError("the board did not receive the whole input")
        self._loaded = True

    def run(self, schedule: Schedule, config: Config) -> Report:
        self._load_input()
        lines = self._ask(f"infer {schedule.frames} {schedule.warmup}", self.patience(schedule))
        return parse_infer(lines, schedule.frames, self.link.baud)
