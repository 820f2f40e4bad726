"""Finds the layers that lose a model its SQNR, by rounding one at a time in the float model."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch.fx import Interpreter, Node

from targets.models.lowering.blame import layer_of
from targets.models.lowering.float_model import FloatModel
from targets.models.lowering.source import interpreted
from targets.models.request import Loss, Request

_CALLS = 300_000
"""About this many operators are run in all, which shortens the stream of a large model."""
_FOLDED = re.compile(r"aten\.(batch_norm|relu|hardtanh)")
Range = tuple[float, float, int]
"""The lowest and highest values of a tensor, and its bits."""


class _Rounding(Interpreter):
    def __init__(self, model: FloatModel, ranges: Mapping[Node, Range], weights: Collection[Node]):
        super().__init__(model.loaded.graph)
        self._ranges, self._weights = ranges, weights

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        if node in self._weights:
            size = value.abs().amax(tuple(range(1, value.dim())), keepdim=True) / 127 + 1e-30
            return (value / size).round() * size
        if node in self._ranges:
            low, high, bits = self._ranges[node]
            size = (high - low) / (2**bits - 1) + 1e-30
            return ((value / size).round() * size).clamp(low, high)
        return value


def losses(model: FloatModel, request: Request) -> list[Loss]:
    """List the SQNR that each layer's activations, and its weights, would leave; worst first."""
    rounded = {s: nodes for s, nodes in model.stages.items() if request.backends[s] != "portable"}
    layers: dict[tuple[str, str, bool], dict[Node, None]] = defaultdict(dict)
    inputs = model.loaded.graph.graph.find_nodes(op="placeholder")
    for stage, nodes in rounded.items():
        for node in nodes:
            layer = layer_of(node)
            if not all(_FOLDED.match(str(user.target)) for user in node.users):
                layers[layer, stage, False][node] = None
            for given in node.all_input_nodes:
                if given.op == "placeholder":
                    layers[f"input {inputs.index(given)}", stage, False][given] = None
                elif given.op == "get_attr" and given.meta["val"].dim() > 1:
                    layers[layer, stage, True][given] = None
    found = []
    frames = max(_CALLS // (len(model.loaded.graph.graph.nodes) * len(layers) or 1), 2)
    every = [node for (_, _, weights), nodes in layers.items() if not weights for node in nodes]
    ranges = _ranges(model, [node for node in every if _is_float(node)])
    for (layer, stage, weights), members in layers.items():
        bits = 16 if stage in request.int16 else 8
        own = {node: (*ranges[node], bits) for node in members if node in ranges}
        rounding = _Rounding(model, own, list(filter(_is_float, members)) if weights else ())
        sqnr = model.sqnr_db(partial(interpreted, rounding), frames)
        found.append(Loss(layer, stage, weights, sqnr))
    return sorted(found, key=lambda loss: loss.sqnr_db)


def _is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel() > 0


def _ranges(model: FloatModel, nodes: list[Node]) -> dict[Node, tuple[float, float]]:
    """Find each tensor's range over the calibration data. A quantizer's always has zero in it."""
    ranges = dict.fromkeys(nodes, (0.0, 0.0))
    for sample in model.loaded.samples:
        for node, value in zip(nodes, model.values(nodes, [sample])[0], strict=True):
            low, high = ranges[node]
            ranges[node] = min(low, float(value.min())), max(high, float(value.max()))
    return ranges
