"""Refuses what a study states and its target would leave without effect."""

from dse.study.knobs import device_knobs
from dse.study.setup import Setup
from power.errors import InputError
from targets.knobs import KNOBS, is_own
from targets.target import Target


def refuse_unused(setup: Setup, target: Target) -> None:
    study = setup.study
    if target.follows_profile:
        _refuse_unknown_knobs(setup, target)
    else:
        study.workload.check_included(str(study.path))
    if study.kind.has_rows and "peak_window" in study.workload.model_fields_set:
        raise InputError(
            f"{study.path}: workload.peak_window: a table's peaks cannot be taken again; remove it"
        )


def _refuse_unknown_knobs(setup: Setup, target: Target) -> None:
    """Refuse a knob of which the model, the profile and the workload say nothing.

    A user's own knob with one value only says how the firmware is, unless it is named after ours.
    """
    study, costs = setup.study, setup.costs
    assert study.device and setup.model and costs
    known = {knob.name for knob in (*device_knobs(study.device), *setup.model.knobs())}
    known |= costs.knob_names | {name for obstacle in costs.obstacles for name in obstacle.when}
    known |= target.context.workload.knob_names
    for knob in (knob for knob in setup.space.knobs if knob.name not in known):
        like_ours = not is_own(knob.name) or knob.name.partition(".")[0] in (*KNOBS, "clock")
        if like_ours or len(knob.values) > 1:
            who = "the simulated board" if study.kind.measures else "an estimate"
            raise InputError(
                f"{study.path}: space.{knob.name}: {who} knows no effect of this knob with this "
                "model and device; remove it, or measure it on a real board"
            )
