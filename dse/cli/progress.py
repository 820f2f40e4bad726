"""Progress on stderr: a bar with the best so far on a terminal, and a line a trial in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dse.store.folder import Run
from targets.result import show_figure

if TYPE_CHECKING:
    from rich.progress import Progress


class Reporter:
    def __init__(self, bar: "Progress | None") -> None:
        self._bar, self._last = bar, ""

    def say(self, line: str) -> None:
        print(line, file=sys.stderr)

    def update(self, run: Run) -> None:
        done = sum(record.role == "search" for record in run.records)
        repeats = sum(record.role == "sign_off" for record in run.records)
        verdict = run.verdict
        text = f"trial {done}" + (f", sign-off {repeats}" if repeats else "")
        if failed := int((~run.results.ok).sum()):
            text += f" ({failed} failed)"
        if verdict.best is not None:
            value = run.results.values(verdict.objective)[verdict.best]
            text += f": best {show_figure(verdict.objective, value)} ({verdict.outcome})"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, description=text)
        elif text != self._last:
            self.say(text)
        self._last = text


@contextmanager
def reporting(trials: int | None) -> Iterator[Reporter]:
    if not sys.stderr.isatty():
        yield Reporter(None)
        return
    from rich import console, progress

    columns = (
        progress.BarColumn(bar_width=24),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        bar.add_task("preparing", total=trials)
        yield Reporter(bar)
