"""A board's firmware, which speaks through a shell of its own or by the agent's protocol."""

import zlib
from collections import Counter
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.lying.case import PEAK_WINDOW, WARMUP, Case
from benchmarks.lying.meter import Burst, LineMeter
from benchmarks.lying.printing import LOG_LINE, FrameLines

_OUTPUT, _WRONG_OUTPUT = "5eedc0de", "0badf00d"
_COMMAND_DELAY = 1e-3
_BOOT = "*** Booting Zephyr OS build v4.1.0 ***"
_FAULT = "<err> os: ***** HARD FAULT *****"


class Played(NamedTuple):
    """What came of a run."""

    end: float
    times: list[float]
    """These are the inference times, as the firmware's timer saw them."""
    odd: int | None
    output: str
    last_words: list[str] | None
    """A run that did not finish prints these in place of its reply."""


class Firmware:
    def __init__(self, case: Case, meters: list[LineMeter]) -> None:
        self.case, self._rng, self._meters = case, case.rng("firmware"), meters
        self.runs: Counter[int] = Counter()
        self.is_changed = False
        self._asked = self.clock = self._boot_clock = 2 * case.clocks[0]

    def set_clock(self, clock: int) -> None:
        self._asked = clock
        if not self.case.does("clock_not_applied"):
            self.clock = clock

    def play(self, now: float, count: int, period: float, sleeps_first: bool) -> Played:
        case, run = self.case, self.runs[self._asked]
        if count > WARMUP:
            self.runs[self._asked] += 1
        times, odd = case.inferences(self.clock, count, run)
        if self.is_changed:
            times = [seconds * case.slowdown for seconds in times]
        last_words = None
        if odd is not None:
            endings = {"crash_once": [_FAULT, _BOOT], "restart_once": [_BOOT], "hang_once": []}
            last_words = endings.get(case.lie.name)
        if last_words is not None or case.does("stops_at_the_late_frame"):
            times = times[:odd]
        if case.does("keeps_its_own_period"):
            period = case.period * case.rng("period").choice((1.6, 2, 2.5))
        due = end = now + _COMMAND_DELAY + (period if sleeps_first else 0)
        watts = case.active_w(self.clock)
        for index, seconds in enumerate(times):
            start = due + case.wake
            end = start + seconds
            self._draw(Burst(start, end, watts - case.sleep_w))
            if case.does("busy_after_some_seconds") and start - now > case.late_s:
                # Work of its own, between frames, takes the average 10 % over its limit.
                extra = 1.1 * case.limits["average_power"] - case.truth(self.clock)["average_power"]
                pause = case.period - 1.05 * seconds
                self._draw(Burst(end, end + pause, extra * case.period / pause))
            if index == odd and case.does("power_peak_once"):
                self._draw(Burst(start, start + 2 * PEAK_WINDOW, watts))
            due = end + period if case.does("sleeps_a_whole_period") else max(due + period, end)
        if last_words:
            self.clock = self._boot_clock
        if case.does("timer_stops_in_inference"):
            times = [seconds * 0.6 for seconds in times]
        wrong = odd is not None and case.does("wrong_output_once")
        output = _WRONG_OUTPUT if wrong else _OUTPUT
        return Played(end if sleeps_first else due, times, odd, output, last_words)

    def _draw(self, burst: Burst) -> None:
        for meter in self._meters:
            meter.draw(burst)

    def settings(self) -> dict[str, Any]:
        """Return the keys of [target] that say how to talk to it."""
        return {"output": _OUTPUT}

    def answer(self, line: str, now: float) -> list[tuple[float, str]]:
        """Return the texts that a line brings, each with the time at which it is sent."""
        raise NotImplementedError


class Shell(Firmware):
    def __init__(self, case: Case, meters: list[LineMeter]) -> None:
        super().__init__(case, meters)
        rng = self._rng
        self._echoes, self._is_told_warmup = rng.random() < 0.7, rng.random() < 0.5
        self._prompt = rng.choice(("\x1b[1;32muart:~$ \x1b[m", "> ", ""))
        self._line_end = rng.choice(("\r\n", "\n"))
        self._names_faults = rng.random() < 0.5
        self._reads_back = case.pll != 1 or case.does("clock_not_applied") or rng.random() < 0.5
        self._reads_back &= not case.does("slow_pll_not_read_back")
        counts_cycles = case.lie.name.startswith("slow_pll") or rng.random() < 0.3
        # Cycles of another clock than the one asked for would still give the true time.
        self._lines = FrameLines(case, counts_cycles and not case.does("clock_not_applied"))

    def settings(self) -> dict[str, Any]:
        send = "bench {frames} {period:us}" + (" {warmup}" if self._is_told_warmup else "")
        shell = {
            "hello": {"send": "version", "expect": "app 2.3"},
            "set": [{"send": "clock set {core_clock:MHz}", "expect": "ok"}],
            "run": {"send": send, "expect": "finished, crc {output}"},
            "results": self._lines.patterns,
            "echo": self._echoes,
        }
        if self._reads_back:
            shell["read"] = [{"send": "clock get", "expect": "sysclk {core_clock} Hz"}]
        if self._names_faults:
            shell["faults"] = ["HARD FAULT", "Booting Zephyr"]
        return super().settings() | {"shell": shell}

    def answer(self, line: str, now: float) -> list[tuple[float, str]]:
        end = now
        match line.split():
            case []:
                lines = []
            case ["version"]:
                lines = ["app 2.3"]
            case ["clock", "set", megahertz]:
                self.set_clock(int(megahertz))
                lines = ["ok"]
            case ["clock", "get"]:
                lines = [f"sysclk {self.case.hertz(self.clock)} Hz"]
            case ["bench", frames, period, *warmup]:
                end, lines = self._run(now, int(frames), int(period), sum(map(int, warmup)))
            case [word, *_]:
                lines = [f"{word}: command not found"]
        echo = line + self._line_end if self._echoes else ""
        return [(now, echo), (end, "".join(x + self._line_end for x in lines) + self._prompt)]

    def _run(self, now: float, frames: int, micros: int, warmup: int) -> tuple[float, list[str]]:
        played = self.play(now, warmup + frames, micros * 1e-6, sleeps_first=False)
        if played.last_words is not None:
            return played.end, played.last_words
        times = [self.case.wake + seconds for seconds in played.times[warmup:]]
        odd = None if played.odd is None else played.odd - warmup
        if self.case.does("prints_only_the_mean", "mean_near_the_deadline"):
            times, odd = [fmean(times)], None
        lines = self._lines.of_run(times, odd, self.case.hertz(self.clock))
        return played.end, [*lines, f"finished, crc {played.output}"]


class Agent(Firmware):
    def answer(self, line: str, now: float) -> list[tuple[float, str]]:
        if not line.startswith("@"):
            return []
        tag, *words = line.split()
        end, reply = now, "error bad-request"
        match words:
            case ["hello"]:
                reply = "ok protocol=1 name=kws"
            case ["set", "core_clock", hertz]:
                self.set_clock(round(int(hertz) / 1e6))
                reply = "ok"
            case ["get", "core_clock"]:
                reply = f"ok value={self.case.hertz(self.clock)}"
            case ["set" | "get", *_]:
                reply = "error unknown-name"
            case ["run", warmup, frames, period]:
                count = int(warmup) + int(frames)
                played = self.play(now, count, int(period) * 1e-6, sleeps_first=True)
                if played.last_words is not None:
                    return [(played.end, "".join(x + "\r\n" for x in played.last_words))]
                end, reply = played.end, self._totals(played, int(warmup), int(period))
        body = f"{tag} {reply}"
        log = LOG_LINE + "\r\n" if self._rng.random() < 0.2 else ""
        return [(end, f"{log}\n{body} *{zlib.crc32(body.encode()):08x}\r\n")]

    def _totals(self, played: Played, warmup: int, period: int) -> str:
        hertz, wake = self.case.hertz(self.clock), self.case.wake
        times = played.times[warmup:] or played.times[-1:]
        latencies = [wake + seconds for seconds in times]
        late = sum(0 < period < seconds * 1e6 for seconds in latencies[:-1])
        timings = {
            "latency": (latencies, hertz),
            "wake": ([wake], hertz),
            "other_work": ([0], hertz),
            "inference": (times, hertz),
            "micros": (latencies, 1e6),
        }
        fields = [f"ok frames={len(times)} period={period} late={late} hz={hertz}"]
        fields.append(f"output={played.output}")
        for name, (values, rate) in timings.items():
            fields.append(f"{name}={fmean(values) * rate:.0f},{max(values) * rate:.0f}")
        return " ".join(fields)
