"""Whether a search with corners ends on the true worst-case optimum, and at what cost.

The simulated bench has three temperatures and two supplies. Its model idles for most of a period,
and its limit lies between what the nominal winner and the best configuration draw when hot. The
peer is the same study without corners. Usage: corners.py [BOARDS]
"""

import sys
import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np

import dse
from benchmarks.truth import true_figures
from dse.store.folder import load_run
from dse.study.file import load_study
from dse.study.planning import workload_of
from dse.study.setup import set_up
from targets.sim.truth import Silicon

STAGES = "stage,backend,cycles\nencoder,npu,{}\ndecoder,npu,{}\n"
STUDY = """\
budget = {{ latency = "10 ms", average_power = "{limit:.6g} mW" }}
model.source = "stages.csv"
device.profile = "imxrt700"
target = {{ kind = "bench", sim.board = {board} }}
meter = {{ kind = "ppk2", port = "sim", voltage = "3.0 V", accuracy = "1 %" }}
[space]
core_clock = {{ from = "20 MHz", to = "325 MHz", step = "5 MHz" }}
backend.encoder = ["npu", "dsp"]
backend.decoder = ["npu", "dsp"]
"""
CORNERS = '[corners]\ntemperature = ["25 C", "-20 C", "105 C"]\nsupply = ["3.0 V", "3.6 V"]\n'


def truths(path: Path) -> tuple[list[dict], np.ndarray, np.ndarray]:
    """Return each configuration with its nominal and its worst power, infinite if it is late."""
    setup = set_up(load_study(path), print)
    silicon = Silicon(setup.study.device, setup.costs, workload_of(setup), setup.study.target.sim)
    listed = setup.space.listed
    configs = [listed.config(row) for row in range(len(listed))]
    each = [silicon.at(corner, setup.corners[0]) for corner in setup.corners]
    found = [[true_figures(one, config) for config in configs] for one in each]
    power = np.array(
        [[t["average_power"] if t["latency"] < 0.01 else np.inf for t in own] for own in found]
    )
    return configs, power[0] * 1e3, power.max(axis=0) * 1e3


def one_board(board: int, folder: Path) -> None:
    path, cycles = folder / "study.toml", 20_000 * (4 + board % 5)
    (folder / "stages.csv").write_text(STAGES.format(cycles, 2 * cycles))
    path.write_text(STUDY.format(limit=1, board=board) + CORNERS)
    configs, nominal, worst = truths(path)
    fallen = worst[np.argmin(nominal)]
    study = STUDY.format(limit=(fallen + worst.min()) / 2, board=board)
    cells = [f"{board:5} {fallen / worst.min() - 1:+14.1%}"]
    for name, text in (("corners", study + CORNERS), ("plain", study)):
        path.write_text(text)
        dse.run(path, out=folder / name, seed=board)
        run = load_run(folder / name)
        off = worst[configs.index(run.results.batch.config(run.verdict.best))] / worst.min() - 1
        trials = sum(record.role != "sign_off" for record in run.records)
        visits = len(list(groupby(record.corner.get("temperature") for record in run.records)))
        signed = len(run.records) - trials
        cells.append(f"{run.verdict.outcome:>9} {off:+7.1%} {trials:6} {signed:9} {visits - 1:7}")
    print(" | ".join(cells), flush=True)


if __name__ == "__main__":
    columns = "  verdict     off trials sign-offs chamber"
    print(f"{'':20} | {'with corners':41} | without\nboard nominal winner | {columns} | {columns}")
    for number in range(int(sys.argv[1]) if len(sys.argv) > 1 else 5):
        with tempfile.TemporaryDirectory() as name:
            one_board(number, Path(name))
