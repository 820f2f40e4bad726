"""Lists the commands, and turns errors into one message and an exit status."""

import io
import signal
import sys

import typer

from dse.cli import run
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


app.command()(run.run)
app.command()(run.best)


def main() -> None:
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
