"""report.html: one file that needs no network."""

import html
from pathlib import Path

from dse.report.terminal import summary
from dse.store.folder import Run


def write_report(run: Run, path: Path) -> None:
    path.write_text(f"<pre>{html.escape(summary(run))}</pre>", encoding="utf-8")
