"""Recognises by its form a file of ours that has neither a seal nor a receipt.

A pattern runs to the end of the file where it can, so that lines that a user added do not match.
"""

import csv
import io
import re

_COMMENT = rb"# Written by dse export .*\n(?:# .*\n)*?"
_SIGNATURES = (
    # A header, a Kconfig fragment, and the symbols for one.
    rb"/\*\n \* Written by dse export .*\n(?: \*.*\n)+#ifndef DSE_SETTINGS_H\n"
    rb"(?:#define DSE_.*\n|\n)+#endif\n\Z",
    _COMMENT + rb"(?:CONFIG_DSE_.*\n|# CONFIG_DSE_\w+ is not set\n)*\Z",
    _COMMENT + rb"(?:\nconfig DSE_\w+\n\t.*\n\tdefault .*\n)*\Z",
    # A verdict as JSON, as Markdown and as a page.
    rb'\{\n  "format": \d+,\n  "verdict": (?s:.*)\n  "run": ".*"'
    rb'(?:,\n  "points": \[(?s:.*)\])?\n\}\n\Z',
    rb"# (?s:.*)\n\| report by \| mcu-dse .* \|\n\Z",
    rb'<!DOCTYPE html>(?s:.*?)<script type="application/json" id="data">\{"format":1,"trials":',
    # The files of dse verify, and the profile of dse fit.
    rb'<\?xml .*\n<testsuites>\n  <testsuite [^>]*name="dse verify ',
    rb"# dse verify .*\n\n.*\n\n\| Result \| Against \| Check \| Found \|\n(?:\|.*\n)+\Z",
    rb'(?s:.*?)(?m:^)name = ".*-fitted"(?s:.*?)\n    "Fitted on \d+ \w+ trials of .*",\n\]',
    # A trace is a zip file whose last member is its index.
    rb"PK\x03\x04(?s:.*)trace\.json(?s:PK\x05\x06.{18})\Z",
    rb"\x89PNG(?s:.{,80})tEXtSoftware\0mcu-dse",
)
_TABLE = re.compile(rb"trial([,\t])status\1provenance\1.*\1reason\n")


def has_signature(data: bytes) -> bool:
    data = data.replace(b"\r\n", b"\n")
    if header := _TABLE.match(data):
        return _has_only_trials(data.decode(errors="replace"), header[1].decode())
    return any(re.match(signature, data) for signature in _SIGNATURES)


def _has_only_trials(table: str, separator: str) -> bool:
    """Tell whether every row is whole, and has a status and a trial number of its own."""
    numbers = set()
    try:
        rows = csv.reader(io.StringIO(table), delimiter=separator)
        width = len(next(rows))
        for row in rows:
            is_trial = len(row) == width and row[0].isdigit() and row[1] in ("ok", "failed")
            if not is_trial or row[0] in numbers:
                return False
            numbers.add(row[0])
    except csv.Error:
        return False
    return True
