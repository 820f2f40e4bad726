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
    if study.battery_j and setup.table and "average_power" not in setup.table.results.columns:
        raise InputError(f"{study.path}: battery: the table has no average power; remove it")


def _refuse_unknown_knobs(setup: Setup, target: Target) -> None:
    """Refuse a knob of which the model, the profile and the workload say nothing.

    It may stay with one value, if it is the user's own or has the value that is assumed anyway.
    """
    study, costs = setup.study, setup.costs
    assert study.device and setup.model and costs
    known = {knob.name for knob in (*device_knobs(study.device), *setup.model.knobs())}
    known |= costs.knob_names | {name for obstacle in costs.obstacles for name in obstacle.when}
    known |= target.context.workload.knob_names
    on_chip = [name for name, memory in study.device.memories.items() if not memory.bandwidth]
    assumed = (1, "off", "copy", "channels_last", *on_chip)
    for knob in (knob for knob in setup.space.knobs if knob.name not in known):
        like_ours = not is_own(knob.name) or knob.name.partition(".")[0] in (*KNOBS, "clock")
        if len(knob.values) > 1 or (like_ours and knob.values[0] not in assumed):
            who = "the simulated board" if study.kind.measures else "an estimate"
            raise InputError(
                f"{study.path}: space.{knob.name}: {who} knows no effect of this knob with this "
                "model and device; remove it, or measure it on a real board"
            )
