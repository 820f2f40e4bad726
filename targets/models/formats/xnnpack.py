"""Lists the nodes of an XNNPACK delegate. Field numbers are those of ExecuTorch's schema.fbs."""

import struct

from targets.models.formats.flatbuffer import (
    Buffer,
    DamagedError,
    FlatTable,
    checked_shape,
    part_of,
)
from targets.models.program import STAGE, Operator, Tensor, count_macs

# By kind of node: its name, the fields of its inputs, and the field of its output.
_NODES: dict[int, tuple[str, tuple[int, ...], int]] = {
    **dict.fromkeys((1, 8, 12, 15, 16, 26, 31), ("binary", (0, 1), 2)),
    **dict.fromkeys((11, 14), ("pool", (10,), 11)),
    **dict.fromkeys((25, 29), ("activation", (1,), 2)),
    **dict.fromkeys((32, 33, 34, 38), ("cat", (1,), 5)),
    2: ("fully_connected", (0, 1, 2), 3),
    5: ("permute", (2,), 3),
    7: ("conv_2d", (15, 16, 17), 18),
    9: ("resize", (2,), 3),
    10: ("pad", (3,), 4),
    13: ("depthwise_conv_2d", (15, 16, 17), 18),
    18: ("quantize", (0,), 1),
    20: ("reshape", (2,), 3),
    21: ("pool", (6,), 7),
    35: ("slice", (3,), 4),
    36: ("attention_matmul", (0, 1), 5),
    37: ("batch_matmul", (0, 1), 2),
    39: ("conv_transposed", (15, 16, 17), 18),
}
_UNARY = ("unary", (0,), 1)
_ITEMSIZES = {2: 2, 3: 1, 4: 1, 6: 1, 8: 1, 9: 1, 10: 1, 11: 1, 14: 2}


def read_xnnpack(blob: memoryview, partition: int) -> list[Operator]:
    if bytes(blob[4:8]) == b"XH00":
        blob = part_of(blob, *struct.unpack_from("<II", blob, 10))
    graph = Buffer(blob).table()
    tensors = dict(_tensor(value, partition) for value in graph.tables(2))
    operators = []
    for node in graph.tables(1):
        name, taken, given = _NODES.get(node.number(0, "B"), _UNARY)
        fields = node.table(1)
        if fields is None or fields.number(given, "I") not in tensors:
            raise DamagedError("an XNNPACK node has no output")
        numbers = [fields.number(field, "I") for field in taken]
        inputs = tuple(tensors[number] for number in numbers if number in tensors)
        output = tensors[fields.number(given, "I")]
        # Its transposed convolution has TensorFlow Lite's weights, which that lists first.
        counted = ("transpose_conv", inputs[1::-1]) if name == "conv_transposed" else (name, inputs)
        macs = count_macs(*counted, output, False)
        operators.append(
            Operator(f"xnnpack:{name}", STAGE, "xnnpack", inputs, (output,), macs, partition)
        )
    return operators


def _tensor(value: FlatTable, partition: int) -> tuple[int, Tensor]:
    table = value.table(1)
    if table and value.number(0, "B") == 2:  # a quantized one wraps a plain one
        table = table.table(0)
    if table is None:
        raise DamagedError("an XNNPACK value is empty")
    number, shape = table.number(6, "I"), checked_shape(table.numbers(2, "I"))
    itemsize = _ITEMSIZES.get(table.number(0, "h"), 4)
    return number, Tensor(f"{partition}/{number}", shape, itemsize, bool(table.number(3, "I")))
