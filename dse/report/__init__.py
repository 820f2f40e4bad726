"""A run as people read it: in the terminal, as a page, as plots and as firmware settings."""

from typing import TYPE_CHECKING

from power.imports import lazy_exports

if TYPE_CHECKING:
    from dse.report.page import write_report
    from dse.report.terminal import summary

__all__ = ["summary", "write_report"]
__getattr__ = lazy_exports({"summary": "dse.report.terminal", "write_report": "dse.report.page"})
