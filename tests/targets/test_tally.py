from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from targets.costs import Cost, Costs, Obstacle
from targets.estimate.tally import Tally
from targets.knobs import Batch, Knob

KNOBS = (Knob("a", (1, 2, 3)), Knob("b", ("x", "y")), Knob("c", (0.5, 1.5)))
CONFIGS = [dict(zip("abc", row, strict=True)) for row in product(*(k.values for k in KNOBS))]
# Some name a value, or a knob, that the space does not have.
VALUES = {"a": (1, 2, 3, 4), "b": ("x", "y"), "c": (0.5, 1.5), "d": ("on",)}
whens = st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in VALUES.items()})
pieces = st.builds(
    Cost,
    part=st.sampled_from(["first", "second"]),
    backend=st.sampled_from(["npu", "portable"]),
    when=whens,
    cycles=st.integers(0, 1000),
    ram=st.integers(0, 1000),
    operators=st.integers(0, 5),
)


@given(st.lists(pieces, max_size=12), st.lists(whens, max_size=3))
def test_the_tables_equal_adding_up_piece_by_piece(pieces, refused):
    costs = Costs((), tuple(pieces), tuple(Obstacle(when, "no") for when in refused))
    work = Tally(costs, KNOBS)(Batch.of(CONFIGS, KNOBS))
    for row, config in enumerate(CONFIGS):
        paid = [piece for piece in pieces if piece.applies(config)]
        for index, part in enumerate(work.parts):
            cycles = sum(piece.cycles for piece in paid if (piece.part, piece.backend) == part)
            assert work.cycles[index, row] == pytest.approx(cycles)
        assert work.cycles[:, row].sum() == pytest.approx(sum(piece.cycles for piece in paid))
        assert work.totals["ram"][row] == sum(piece.ram for piece in paid)
        assert work.totals["metrics.delegated"][row] == sum(
            p.operators for p in paid if p.backend == "npu"
        )
        assert (work.obstacle[row] >= 0) == any(when.items() <= config.items() for when in refused)
