"""The keys of [target] that a bench and a command share."""

import json
from typing import Annotated, ClassVar

from pydantic import Field

from power.errors import InputError, choices_hint
from power.settings import Section, Share
from targets.knobs import Config, Knob, Value
from targets.target import Context
from targets.trial.pattern import PatternText
from targets.trial.template import (
    EVERYWHERE,
    Commands,
    Dotted,
    OneOrMore,
    check_spellings,
    respelled,
)

Texts = Annotated[tuple[str, ...], OneOrMore]
Patterns = Annotated[tuple[PatternText, ...], OneOrMore]


class TrialSettings(Section):
    not_conditions: ClassVar[tuple[str, ...]] = ()
    """The keys on which no figure depends."""

    build: Commands = ()
    values: Annotated[dict[str, Value], Dotted] = {}
    """The program's own word for a knob's value, under `knob.value`."""
    inputs: Texts = ()
    """Files, folders or globs that figures depend on."""
    output: Texts = ()
    """The outputs that are right."""
    output_tolerance: Share = 0.02
    output_knobs: Texts = ()
    ignore: Patterns = ()
    """Lines that look like a result or like bad news, but are neither."""
    retries: int = Field(default=2, ge=0, le=20)
    simulated: bool = False
    """This marks an emulator that does not give itself away."""

    def conditions(self) -> dict[str, str]:
        """Return the keys that differ from their defaults. A new key so disturbs no stored run."""
        left_out = {"kind", "inputs", "retries", *self.not_conditions}
        given = self.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
        return {f"target.{key}": json.dumps(item, sort_keys=True) for key, item in given.items()}

    @staticmethod
    def placeholders(example: Config, context: Context) -> dict[str, Value]:
        """Return an example of every placeholder that a trial's commands may name."""
        return {**EVERYWHERE, "image": "", **({"model": ""} if context.model else {}), **example}

    @staticmethod
    def knobs_of_model(named: set[str], context: Context) -> set[str] | None:
        """Return the knobs that reach commands through `{model}`, or None if none names it."""
        is_knob = any(knob.name == "model" for knob in context.knobs)
        if "model" not in named or is_knob or context.model is None:
            return None
        return {knob.name for knob in context.model.knobs()}

    def example(self, knobs: tuple[Knob, ...], *listed: str) -> dict[str, Value]:
        """Check the keys that name knobs, and return a configuration to try templates on."""
        check_spellings(self.values, knobs)
        names = [knob.name for knob in knobs]
        for key in ("output_knobs", *listed):
            if unknown := set(getattr(self, key)) - set(names):
                name = min(unknown)
                raise InputError(f"target.{key}: {name} is not a knob; {choices_hint(name, names)}")
        return respelled({knob.name: knob.values[0] for knob in knobs}, self.values)
