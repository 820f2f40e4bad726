"""The best configuration as a C header, a Kconfig fragment, or the Kconfig symbols for one."""

import re
from dataclasses import dataclass

from dse.report import wording
from dse.results.run import Run
from power.errors import InputError
from power.text import printable
from targets.knobs import CLOCKS, Knob, Value, show_value

_MOST_CHOICES = 64


@dataclass(frozen=True)
class _Symbol:
    name: str
    value: Value


def _identifier(text: str) -> str:
    signed = re.sub(r"^-(?=\d)", "MINUS_", text)
    return re.sub(r"[^A-Z0-9]+", "_", signed.upper()).strip("_")[:60] or "X"


def _symbols(run: Run) -> list[_Symbol]:
    best = run.verdict.best
    if best is None:
        raise InputError(f"{run.folder}: no trial gave the figures that the budget judges")
    knobs, config = run.results.batch.knobs, run.results.batch.config(best)
    asked, achieved = dict(config), run.result(best).achieved
    config |= achieved
    taken = {"DSE_SETTINGS_H"}

    def unique(name: str) -> str:
        spellings = (name + (f"_{n}" if n > 1 else "") for n in range(1, len(taken) + 2))
        taken.add(found := next(one for one in spellings if one not in taken))
        return found

    # Knobs are named first, so that no value can take a knob's name.
    names = [unique(f"DSE_{_identifier(k.name)}{'_HZ' if k.name in CLOCKS else ''}") for k in knobs]
    symbols = []
    for knob, name in zip(knobs, names, strict=True):
        value = config[knob.name]
        symbols.append(
            _Symbol(name, round(float(value)) if knob.name in CLOCKS else _typed(knob, value))
        )
        if isinstance(symbols[-1].value, str):
            # The preprocessor cannot compare strings, so each value has a symbol of its own.
            for other in knob.values if len(knob.values) <= _MOST_CHOICES else (value,):
                choice = unique(f"{name}_{_identifier(show_value(knob.name, other))}")
                symbols.append(_Symbol(choice, other == value))
    for name in achieved:
        symbols.append(
            _Symbol(unique(f"DSE_{_identifier(name)}_REQUESTED_HZ"), round(float(asked[name])))
        )
    if run.device and "core_clock" in config:
        steps = run.device.clock.steps
        step = next((s for s in steps if float(config["core_clock"]) <= s.up_to.value), None)
        if step and step.voltage.basis == step.up_to.basis == "published":
            symbols.append(_Symbol(unique("DSE_CORE_VOLTAGE_MV"), round(step.voltage.value * 1e3)))
    if period := run.plan.binding_period:
        symbols.append(_Symbol(unique("DSE_PERIOD_US"), round(period * 1e6)))
    return symbols


def _typed(knob: Knob, value: Value) -> Value:
    """A knob's symbol has one type, whichever value wins."""
    if all(isinstance(one, bool) for one in knob.values):
        return value
    if not knob.is_numeric:
        return show_value(knob.name, value)
    whole = all(float(one).is_integer() and abs(float(one)) < 2**63 for one in knob.values)
    return int(value) if whole else float(value)


def _comment(run: Run) -> list[str]:
    """Write ASCII, with nothing that could end a comment or join the next line to it."""
    source = wording.provenance(run)
    lines = [
        f"Written by dse export from the study {run.plan.name}, conditions {run.plan.series}.",
        f"Verdict: {wording.OUTCOMES[run.verdict.outcome].upper()} "
        f"({wording.SOURCES[source] if source else 'unknown'})",
        *(
            f"  {line.name} {line.value}" + (f", {line.limit}: {line.margin}" if line.limit else "")
            for line in wording.lines(run)
        ),
    ]
    return [re.sub(r"[^ -~]|[*\\?$]", "_", line) for line in lines]


def _c_value(value: Value) -> str:
    if isinstance(value, str):
        # Octal, since a hexadecimal escape would swallow the digits after it.
        plain = re.compile(r'[^"\\?*\x00-\x1f\x7f-\xff]')
        text = value.encode(errors="replace").decode("latin-1")
        return '"' + "".join(c if plain.match(c) else f"\\{ord(c):03o}" for c in text) + '"'
    number = repr(int(value) if isinstance(value, bool) else value)
    return f"({number})" if value < 0 else number


def header(run: Run) -> str:
    symbols = _symbols(run)
    lines = ["/*", *(f" * {line}" for line in _comment(run)), " */"]
    lines += ["#ifndef DSE_SETTINGS_H", "#define DSE_SETTINGS_H", ""]
    lines += [f"#define {symbol.name} {_c_value(symbol.value)}" for symbol in symbols]
    return "\n".join([*lines, "", "#endif", ""])


def _kconfig_value(value: Value, special: str = '"\\') -> str:
    """Kconfig has no fractions, so those are strings."""
    if isinstance(value, bool):
        return "y" if value else "n"
    if isinstance(value, int):
        return str(value)
    return '"' + "".join(f"\\{c}" if c in special else c for c in printable(str(value))) + '"'


def fragment(run: Run) -> str:
    """Write a Kconfig fragment, for prj.conf or merge_config.sh."""
    settings = (
        f"# CONFIG_{symbol.name} is not set"
        if symbol.value is False
        else f"CONFIG_{symbol.name}={_kconfig_value(symbol.value)}"
        for symbol in _symbols(run)
    )
    return "\n".join([*(f"# {line}" for line in _comment(run)), *settings, ""])


def definitions(run: Run) -> str:
    """Define the symbols that a fragment sets, with the best configuration as their defaults."""
    blocks = []
    for symbol in _symbols(run):
        kind = {bool: "bool", int: "int"}.get(type(symbol.value), "string")
        # Unescaped, $(shell,...) in a value would be run.
        default = _kconfig_value(symbol.value, '"\\$')
        blocks.append(f'config {symbol.name}\n\t{kind} "{symbol.name}"\n\tdefault {default}\n')
    return "\n".join([*(f"# {line}" for line in _comment(run)), "", *blocks])
