"""Joins parts that were lowered for different backends into one ExecuTorch program.

Lowering them apart keeps one backend's passes away from another's operators. On a shared graph,
Cortex-M's passes reorder the NPU's inputs and leave float operators on int8 data, without an error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.verification.verifier import EXIREdgeDialectVerifier
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as signature
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from targets.models.lowering.backends import UNCHECKED
from targets.models.lowering.source import Sample
from targets.models.lowering.stages import Cut, describe
from targets.models.program import SEAM


@dataclass(frozen=True)
class Part:
    cut: Cut
    program: ExportedProgram


def arranged(tensor: torch.Tensor, channels_last: bool) -> torch.Tensor:
    last = channels_last and tensor.dim() == 4
    return tensor.clone(memory_format=torch.channels_last if last else torch.contiguous_format)


class Stitched:
    """One flat graph. Its constants are the first placeholders, in the order of `constants`."""

    def __init__(
        self, whole: GraphModule, parts: Sequence[Part], example: Sample, channels_last: bool
    ) -> None:
        self.graph = Graph()
        self.constants: dict[Node, torch.Tensor] = {}
        self.delegates: dict[str, Any] = {}
        self._mode = FakeTensorMode(allow_non_fake_inputs=True)
        own = [self._add_constants(part.program, f"p{n}_") for n, part in enumerate(parts)]
        values = {}
        for node, tensor in zip(whole.graph.find_nodes(op="placeholder"), example, strict=True):
            values[node] = self.graph.placeholder(node.name)
            values[node].meta["val"] = self._fake(arranged(tensor, channels_last))
        self.inputs = list(values.values())
        for part, copies in zip(parts, own, strict=True):
            given = self._add_part(part.program, copies, [values[n] for n in part.cut.inputs])
            values.update(zip(part.cut.outputs, given, strict=True))
        results = [values[node] for node in pytree.tree_leaves(whole.graph.output_node().args)]
        self.graph.output(tuple(self._for_caller(node, channels_last) for node in results))

    @property
    def outputs(self) -> list[Node]:
        return pytree.tree_leaves(self.graph.output_node().args)

    def module(self) -> GraphModule:
        return GraphModule(self.delegates, self.graph)

    def program(self) -> ExportedProgram:
        kinds, argument = signature.InputKind, signature.TensorArgument
        inputs = [
            *(
                signature.InputSpec(kinds.BUFFER, argument(n.name), n.name, True)
                for n in self.constants
            ),
            *(signature.InputSpec(kinds.USER_INPUT, argument(n.name), None) for n in self.inputs),
        ]
        given = signature.OutputKind.USER_OUTPUT
        outputs = [signature.OutputSpec(given, argument(n.name), None) for n in self.outputs]
        self.graph.output_node().meta["val"] = tuple(node.meta["val"] for node in self.outputs)
        takes = pytree.tree_structure((tuple(self.inputs), {}))
        call = ModuleCallSignature([], [], takes, pytree.tree_structure(tuple(self.outputs)))
        return ExportedProgram(
            self.module(),
            self.graph,
            signature.ExportGraphSignature(inputs, outputs),
            {node.name: tensor for node, tensor in self.constants.items()},
            {},
            [ModuleCallEntry("", call)],
            verifiers=[EXIREdgeDialectVerifier(UNCHECKED, class_only=True)],
        )

    def _fake(self, value: Any) -> Any:
        """Shapes and strides under this graph's one fake mode, which later passes insist on."""

        def remake(tensor: torch.Tensor) -> torch.Tensor:
            with self._mode:
                return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)

        return pytree.tree_map_only(torch.Tensor, remake, value)

    def _add_constants(self, program: ExportedProgram, prefix: str) -> dict[Node, Node]:
        if (
            program.graph_signature.buffers_to_mutate
            or program.graph_signature.user_inputs_to_mutate
        ):
            raise RuntimeError(
                "it changes a buffer or an input; pass that state as an input and an output"
            )
        stored = {**program.state_dict, **program.constants}
        copies = {}
        placeholders = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            if spec.target and node.users:
                copies[node] = self.graph.placeholder(prefix + node.name)
                self.constants[copies[node]] = tensor = stored[spec.target].detach()
                copies[node].meta["val"] = self._fake(tensor)
        return copies

    def _add_part(
        self, program: ExportedProgram, copies: dict[Node, Node], inputs: list[Node]
    ) -> list[Node]:
        names = program.graph_signature.user_inputs
        wanted = [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]
        for node, given in zip(wanted, inputs, strict=True):
            copies[node] = self._ordered(given, node.meta["val"])
        for node in program.graph.nodes:
            if node.op == "get_attr":
                name = f"lowered_module_{len(self.delegates)}"
                self.delegates[name] = getattr(program.graph_module, node.target)
                copies[node] = self.graph.get_attr(name)
            elif node.op == "call_function":
                copies[node] = self.graph.node_copy(node, copies.__getitem__)
                copies[node].meta["val"] = self._fake(node.meta.get("val"))
        return [copies[node] for node in pytree.tree_leaves(program.graph.output_node().args)]

    def _for_caller(self, node: Node, channels_last: bool) -> Node:
        value = node.meta["val"]
        if value.dim() == 4 and not describe("", value).has_layout:
            return node
        return self._ordered(node, arranged(value, channels_last))

    def _ordered(self, node: Node, like: torch.Tensor) -> Node:
        """The node's tensor in the dimension order of `like`, converted on the CPU if need be."""
        order = list(like.dim_order())
        if list(node.meta["val"].dim_order()) == order:
            return node
        if node.op == "placeholder" and not node.users and not describe("", like).has_layout:
            node.meta["val"] = self._fake(like)  # the same bytes in either order
            return node
        clone = ops.edge.dim_order_ops._clone_dim_order.default
        converted = self.graph.call_function(clone, (node,), {"dim_order": order})
        converted.meta["val"] = self._fake(like)
        converted.meta["nn_module_stack"] = {"stage": (f"<stage:>{SEAM}", "stage")}
        return converted
