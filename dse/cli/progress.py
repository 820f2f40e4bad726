"""Progress on stderr: a line for each evaluation, with the best so far."""

import sys

from dse.judging.verdict import OUTCOMES, judge
from dse.report.wording import STANDINGS, varied
from dse.results.plan import Record
from dse.results.run import Run
from dse.search import options
from power.text import clipped, printable
from targets.corners import at
from targets.figures import show_figure
from targets.knobs import show_config

_ROLES = {
    "seed": "import",
    "reference": "repeat",
    "sign_off": "sign-off",
    "build": "build",
    "incident": "incident",
}


class Reporter(options.Progress):
    def __init__(self) -> None:
        self._last: Record | None = None
        self.is_attended = sys.stderr.isatty() and bool(sys.stdin and sys.stdin.isatty())

    def ask(self, request: str) -> bool:
        if not self.is_attended:
            return False
        prompt = printable(f"{request}, then type ok. Or type skip: ")
        print(prompt, end="", file=sys.stderr, flush=True)
        # A bare Enter could have been pressed long ago.
        answers = (line.strip().lower() for line in sys.stdin)
        return next((word for word in answers if word in ("ok", "skip")), "") == "ok"

    def say(self, line: str) -> None:
        print(line, file=sys.stderr)

    def update(self, run: Run) -> None:
        if not run.records or run.records[-1] == self._last or run.records[-1].role == "corner":
            return
        verdict, best = judge(run.results, run.budget, run.blockers.rows("lasting")), "none yet"
        if verdict.best is not None:
            value = run.results.values(verdict.objective)[verdict.best]
            so_far = " so far" if run.plan.corners and run.lacking[:, verdict.best].any() else ""
            stands = STANDINGS[OUTCOMES.index(verdict.outcome)]
            best = f"{show_figure(verdict.objective, value)} ({stands}{so_far})"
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
        if record.role != "search":
            opening = f"{_ROLES[record.role]} of trial {row}: {at(record.corner)}"
        else:
            where = "" if record.corner == run.plan.first_corner else at(record.corner)
            opening = f"trial {row}{changed and f' ({changed})'}: {where}"
        return printable(opening + clipped(outcome, 120))
