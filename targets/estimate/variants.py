"""The device and the work as they would be if one uncertain figure were off by its spread."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from targets.device import Device
from targets.estimate import physics
from targets.estimate.tally import Tally, Work
from targets.knobs import Batch, Knob
from targets.workload import Workload


def _scaled(node: Any, path: list[str], factor: float) -> Any:
    """Copy a profile, or a part of one, with the figure at `path` multiplied."""
    if not path:
        return replace(node, value=node.value * factor)
    name, *rest = path
    if isinstance(node, tuple):
        at = int(name)
        return (*node[:at], _scaled(node[at], rest, factor), *node[at + 1 :])
    if isinstance(node, dict):
        while name not in node:  # A memory or a sleep mode may have a dot in its name.
            name += f".{rest.pop(0)}"
        return node | {name: _scaled(node[name], rest, factor)}
    return node.model_copy(update={name: _scaled(getattr(node, name), rest, factor)})


def varied_devices(
    device: Device, tally: Tally, knobs: tuple[Knob, ...], workload: Workload
) -> dict[str, Device]:
    """Return a device for each uncertain figure that the physics reads in this space, by its key.

    A probe that has every value of every knob, and work in every part, shows which those are.
    """
    shape = np.array([len(knob.values) for knob in knobs], dtype=int)
    probe = Batch(knobs, np.arange(shape.max(initial=1))[:, None] % shape)
    work = tally(probe)
    work = replace(work, cycles=np.ones_like(work.cycles))
    before = physics.terms(probe, device, work, (), workload)
    found = {}
    for key, figure in device.figures().items():
        if not figure.spread:
            continue
        varied = _scaled(device, key.split("."), 1 + figure.spread)
        after = physics.terms(probe, varied, work, (), workload)
        if (after.clocked_s < before.clocked_s).any():  # For a rate, less is the harmful side.
            varied = _scaled(device, key.split("."), max(1 - figure.spread, 0.1))
        pairs = ((getattr(before, f.name), getattr(after, f.name)) for f in fields(before))
        if not all(np.array_equal(*pair) for pair in pairs):
            found[key] = varied
    return found


def slower_work(work: Work) -> Iterator[Work]:
    """Make each backend in turn as slow as its costs allow. One backend's errors share a cause."""
    for backend in dict.fromkeys(backend for _, backend in work.parts):
        own = np.array([[part[1] == backend] for part in work.parts])
        yield replace(
            work,
            cycles=work.cycles + own * work.spread_cycles,
            memory_s=work.memory_s + own * work.spread_s,
        )
