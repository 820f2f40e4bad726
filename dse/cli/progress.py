"""Progress on stderr: a bar with the best so far on a terminal, and a line a trial in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dse.judging.verdict import OUTCOMES, judge
from dse.report.wording import STANDINGS, varied
from dse.results.history import History, identity
from dse.results.plan import Record
from dse.results.run import Run
from dse.search import options
from power.text import clipped, counted, printable
from targets.corners import at
from targets.figures import show_figure
from targets.knobs import show_config

if TYPE_CHECKING:
    from rich.progress import Progress

_ROLES = {
    "seed": "import",
    "reference": "repeat",
    "sign_off": "sign-off",
    "build": "build",
    "incident": "incident",
}


class Reporter(options.Progress):
    def __init__(self, bar: "Progress | None") -> None:
        self._bar = bar
        self._last: Record | None = None
        self.is_attended = sys.stderr.isatty() and bool(sys.stdin and sys.stdin.isatty())

    def ask(self, request: str) -> bool:
        if not self.is_attended:
            return False
        if self._bar:
            self._bar.stop()
        print(
            printable(f"{request}, then type ok. Or type skip: "),
            end="",
            file=sys.stderr,
            flush=True,
        )
        # A bare Enter could have been pressed long ago.
        answers = (line.strip().lower() for line in sys.stdin)
        done = next((word for word in answers if word in ("ok", "skip")), "") == "ok"
        if self._bar:
            self._bar.start()
        return done

    def say(self, line: str) -> None:
        print(line, file=sys.stderr)

    def update(self, run: Run) -> None:
        verdict, best = judge(run.results, run.budget, run.blockers.rows("lasting")), "none yet"
        if verdict.best is not None:
            value = run.results.values(verdict.objective)[verdict.best]
            so_far = " so far" if run.plan.corners and run.lacking[:, verdict.best].any() else ""
            stands = STANDINGS[OUTCOMES.index(verdict.outcome)]
            best = f"{show_figure(verdict.objective, value)} ({stands}{so_far})"
        if self._bar:
            done = len({identity(r.config) for r in History(run.records).trials})
            failed = int((~run.results.ok).sum())
            text = (
                counted(done, "trial")
                + (f" ({failed} failed)" if failed else "")
                + f"; best {best}"
            )
            self._bar.update(self._bar.task_ids[0], completed=done, description=text)
        elif run.records and run.records[-1] != self._last and run.records[-1].role != "corner":
            self.say(f"{self._describe(run, run.records[-1])}; best {best}")
            self._last = run.records[-1]

    def _describe(self, run: Run, record: Record) -> str:
        """Give a trial's number, the knobs that changed since the last line, and its figures."""
        row = run.results.batch.row_of(record.config)
        before = self._last.config.items() if self._last else ()
        changed = show_config({k: v for k, v in varied(run, row).items() if (k, v) not in before})
        figures = record.result.figures
        shown = [show_figure(n, figures[n].value) for n in run.verdict.judged if n in figures]
        outcome = f"failed: {record.result.failure}" if record.result.failure else ", ".join(shown)
        name = (
            f"trial {row}" if record.role == "search" else f"{_ROLES[record.role]} of trial {row}"
        )
        settings = f" ({changed})" if changed and record.role == "search" else ""
        where = (
            at(record.corner)
            if record.role != "search" or record.corner != run.plan.first_corner
            else ""
        )
        return printable(f"{name}{settings}: {where}{clipped(outcome, 120)}")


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
