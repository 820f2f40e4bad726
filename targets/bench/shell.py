"""The firmware's own shell, driven by the study's templates and patterns."""

from collections.abc import Collection

from power.errors import MeasurementError
from targets.bench.board import ASK_AGAIN_S, Board, Schedule, SilenceError, check_setting
from targets.bench.link import Link
from targets.bench.settings import BenchSettings, Exchange
from targets.figures import is_figure
from targets.knobs import Config
from targets.trial.errors import RefusedError
from targets.trial.pattern import DAMAGE, Pattern, Readings, read_all
from targets.trial.report import Report
from targets.trial.template import fill, names_in

_SETTLE_S = 0.05
"""Given to a command that has no reply."""


class ShellBoard(Board):
    def __init__(self, link: Link, settings: BenchSettings) -> None:
        super().__init__(link, settings)
        assert settings.shell
        self._shell = settings.shell
        self._run_names = names_in([self._shell.run.send])
        self.takes_frames = "frames" in self._run_names
        self._told: Readings = {}

    def _exchange(
        self, exchange: Exchange, values: Config, readings: Readings, seconds: float | None = None
    ) -> list[str]:
        """Send a command, and give the lines up to the one that is expected, without the echo."""
        [command] = fill([exchange.send], self.spoken(values))
        expected = Pattern(exchange.expect) if exchange.expect else None
        seconds = seconds or (self.settings.timeout if expected else _SETTLE_S)
        self.link.discard()
        self.say(command, self._shell.line_end)
        lines: list[str] = []
        echoed = not self._shell.echo or not command
        for line in self.link.lines(seconds):
            if not echoed and line.endswith(command):
                echoed = True
                continue
            self._watch(line, command)
            lines.append(line)
            if expected and expected.read(line, readings):
                return lines
        if expected:
            raise SilenceError(f'the board did not answer "{command}" with "{expected.text}"')
        return lines

    def _watch(self, line: str, command: str) -> None:
        if any(Pattern(text).read(line, {}) for text in self._shell.refusals):
            raise RefusedError(f'the firmware refuses "{command}": {line[:100]}')
        if any(Pattern(text).read(line, {}) for text in self._shell.faults):
            raise MeasurementError(f'the board says "{line[:100]}"')

    def greet(self) -> str:
        self.link.send("", self._shell.line_end)  # ends any half line in the shell's buffer
        if self._shell.hello is None:
            # With nothing to ask, any sign of life must do: a prompt, or an echo.
            self.link.send("", self._shell.line_end)
            self.link.discard(ASK_AGAIN_S)
            return "a shell"
        return self._exchange(self._shell.hello, {}, {}, ASK_AGAIN_S)[-1].strip(DAMAGE)

    def apply(self, config: Config, optional: Collection[str]) -> None:
        self._told = {}
        for exchange in self._shell.set:
            self._exchange(exchange, config, self._told)

    def run(self, plan: Schedule, config: Config) -> Report:
        dropped = 0 if "warmup" in self._run_names else plan.warmup
        asked = {"warmup": plan.warmup, "frames": plan.frames + dropped, "period": plan.period or 0}
        readings: Readings = {}
        lines = self._exchange(self._shell.run, {**config, **asked}, readings, self.patience(plan))
        readings |= read_all(map(Pattern, self._shell.results), lines)
        self._told |= {name: texts for name, texts in readings.items() if name in config}
        counts = {len(texts) for name, texts in readings.items() if is_figure(name)} - {1}
        total = plan.warmup + plan.frames
        if len(counts) > 1 or (self.takes_frames and counts - {plan.frames + dropped, total}):
            raise MeasurementError(f"{min(counts)} lines of results came for {total} frames")
        printed_warmup = dropped or (plan.warmup if total in counts else 0)
        return Report.of(readings, config, printed_warmup)

    def read_back(self, config: Config) -> set[str]:
        for exchange in self._shell.read:
            self._exchange(exchange, config, self._told)
        names = self._told.keys() & config.keys()
        for name in sorted(names):
            check_setting(name, self.spoken(config)[name], self._told[name][-1])
        return names
