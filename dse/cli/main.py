"""Lists the commands, and turns errors into one message and an exit status."""

import io
import logging
import signal
import sys

import typer

from power.errors import BenchError, Error

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _top() -> None:
    """Find the firmware settings that meet a model's deadline on the least power."""


import importlib
import importlib.util  # TEMP

for _module, _names in {
    "start": ("init", "devices"),
    "check": ("check",),
    "run": ("run", "best"),
    "predict": ("predict", "suggest", "fit"),
    "report": ("report", "export", "compare"),
    "inspect": ("inspect",),
    "measure": ("measure", "analyze"),
    "sim": ("sim",),
}.items():
    if importlib.util.find_spec(f"dse.cli.{_module}"):
        try:
            for _name in _names:
                app.command()(getattr(importlib.import_module(f"dse.cli.{_module}"), _name))
        except Exception as _e:
            print("TEMP", _module, _e, file=sys.stderr)


class _Remarks(logging.Handler):
    """Looks stderr up each time, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def main() -> None:
    compilers = logging.getLogger("targets")
    compilers.setLevel(logging.INFO)
    compilers.addHandler(_Remarks())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # A polite kill takes the path of Ctrl-C, which stops the meter and child processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="dse")
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"error: {place}{error.strerror or error}", file=sys.stderr)
        sys.exit(BenchError.exit_status)
