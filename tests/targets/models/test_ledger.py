from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from targets.device import load_device
from targets.knobs import Knob
from targets.models.costing.ledger import Ledger

DEVICE = load_device("ethos-u55-128")
SRAM = 2 << 20
STAGES, BACKENDS = "abc", ("npu", "cmsis_nn", "portable")
KNOBS = (*(Knob(f"backend.{s}", BACKENDS) for s in STAGES), Knob("weights", ("flash", "sram")))
sizes = st.fixed_dictionaries({p: st.integers(0, SRAM // 2) for p in product(STAGES, BACKENDS)})


@given(weights=sizes, tensors=sizes)
def test_weights_add_up_and_stages_share_the_arena(weights, tensors):
    ledger = Ledger(DEVICE, KNOBS, {"arena": "sram"})
    for (stage, backend), size in weights.items():
        ledger.hold(stage, "cpu", ledger.on({}, stage, backend), "weights", size)
    needs = [(ledger.on({}, *pair), size) for pair, size in tensors.items()]
    ledger.hold_largest({}, "arena", "tensors", needs)
    costs = ledger.close(())
    for config in ledger.each(*(knob.name for knob in KNOBS)):
        chosen = [(stage, config[f"backend.{stage}"]) for stage in STAGES]
        image = sum(weights[pair] for pair in chosen)
        ram = max(tensors[pair] for pair in chosen) + image * (config["weights"] == "sram")
        paid = [piece for piece in costs.pieces if piece.applies(config)]
        assert sum(piece.ram for piece in paid) == ram
        assert sum(piece.flash for piece in paid) == image
        assert any(o.when.items() <= config.items() for o in costs.obstacles) == (ram > SRAM)
