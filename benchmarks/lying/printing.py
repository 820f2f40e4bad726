"""The line that a shell or a script prints for each frame, and the pattern that a user writes."""

from benchmarks.lying.case import RAM, Case

_UNITS = {"us": (1e-6, 0), "ms": (1e-3, 3), "s": (1.0, 6)}
_WORDINGS = (
    ("frame {index}: {time}", "frame ...: {time}"),
    ("[{index:04d}] took {time}", "took {time}"),
    ("\x1b[32m<inf> app: inference #{index} done in {time}\x1b[0m", "done in {time}"),
    ("n={index} t={time} status=ok", "t={time} status"),
)
_HEALTHY = (
    "UART overrun errors: 0",
    "Deadline misses this run: 0",
    "stack overflow protection: on",
    "hard faults since boot: 0",
    "dropped frames: 0",
)
LOG_LINE = "[00:00:07.412,000] <inf> battery: 3912 mV, 41 percent"


class FrameLines:
    def __init__(self, case: Case, counts_cycles: bool = False) -> None:
        self._case, self._rng = case, case.rng("lines")
        self._wording, pattern = self._rng.choice(_WORDINGS)
        self._unit = "cycles" if counts_cycles else self._rng.choice(("us", "ms"))
        self._space = " " if counts_cycles else self._rng.choice((" ", ""))
        self._logs = self._rng.random() < 0.4
        figure = "latency" if case.wake else self._rng.choice(("latency", "inference"))
        figure = "inference" if case.does("mean_near_the_deadline") else figure
        fields = [f"{{{figure}:{self._unit}}}{self._space}{self._unit}", f"{{{figure}}}"]
        if pattern.endswith("{time}"):
            fields.append(f"{{{figure}:{self._unit}}}")
        self.patterns = [pattern.replace("{time}", self._rng.choice(fields))]
        if "ram" in case.limits:
            self.patterns.append("heap in use {ram:B} bytes")

    def of_run(self, times: list[float], odd: int | None, hertz: int) -> list[str]:
        lines = []
        for index, seconds in enumerate(times):
            text = self._time(seconds, self._unit, hertz)
            line = self.of_frame(index, seconds, hertz)
            lines += self._odd(line, text, seconds, hertz) if index == odd else [line]
            if "ram" in self._case.limits:
                peaks = index == odd and self._case.does("ram_peak_once")
                lines.append(f"heap in use {RAM * 3 // 2 if peaks else RAM} bytes")
            if self._logs and index % 4 == 1:
                lines.append(LOG_LINE)
        return [*lines, *(self._rng.sample(_HEALTHY, 2) if self._logs else ())]

    def of_frame(self, index: int, seconds: float, hertz: int) -> str:
        return self._wording.format(index=index, time=self._time(seconds, self._unit, hertz))

    def _time(self, seconds: float, unit: str, hertz: int) -> str:
        scale, digits = _UNITS.get(unit, (1 / hertz, 0))
        return f"{seconds / scale:.{digits}f}{self._space}{unit}"

    def _odd(self, line: str, text: str, seconds: float, hertz: int) -> list[str]:
        """Return what is printed in place of the odd frame's line, whose time is `text`."""
        rng = self._case.rng("odd line")
        unit = self._space + self._unit
        number = text.removesuffix(unit)
        cut = line.index(text) + 1
        match self._case.lie.name:
            case "worst_in_another_unit":
                larger = "s" if self._unit == "ms" else "ms"
                return [line.replace(text, self._time(seconds, larger, hertz))]
            case "worst_in_another_notation" if "." in number:
                return [line.replace(text, number.replace(".", ",") + unit)]
            case "worst_in_another_notation":
                grouped = f"{int(number):,}".replace(",", rng.choice(",' _"))
                return [line.replace(text, rng.choice((grouped, hex(int(number)))) + unit)]
            case "worst_in_other_words":
                return [line.replace(text, rng.choice(("OVERRUN ", ">", "(late) ")) + text)]
            case "worst_damaged":
                noise = rng.choice(("\xff", "\x00", "#"))
                return [rng.choice((line[:cut], line[:cut] + noise + line[cut + 1 :]))]
            case "worst_split_by_a_log_line":
                return [line[:cut] + LOG_LINE, line[cut:]]
            case "worst_not_a_number":
                return [line.replace(text, rng.choice(("inf", "nan", "ovf", "*****")) + unit)]
            case "worst_not_printed":
                return []
        return [line]
