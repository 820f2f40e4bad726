"""Runs the audio study on a simulated bench whose runs are hit by faults, and on a sound one.

Faults are hangs, resets, garbage and meter drop-outs. A trial that has figures is wrong if the
board's truth is over 1 % from its latency or 3 % from its average power.
"""

import json
import shutil
import tempfile
from pathlib import Path

import dse
from benchmarks.truth import true_figures
from dse.store.folder import load_run
from dse.study.file import load_study
from dse.study.planning import workload_of
from dse.study.setup import set_up
from targets.sim.truth import Silicon

AUDIO = Path(__file__).parents[1] / "studies/audio"
TOLERANCES = {"latency": 0.01, "average_power": 0.03}


def search(folder: Path, faults: str, retries: int, seed: int) -> None:
    study = Path(shutil.copytree(AUDIO, folder / "study"), "study.toml")
    keys = f'[target]\ntimeout = "1 s"\nretries = {retries}\nsim.faults = "{faults}"\n'
    study.write_text(study.read_text().replace("[target]\n", keys))
    dse.run(study, out=folder / "run", trials=30, seed=seed)
    setup, records = set_up(load_study(study), print), load_run(folder / "run").records
    assert setup.study.device and setup.costs
    silicon = Silicon(setup.study.device, setup.costs, workload_of(setup))
    good = [record for record in records if record.result.failure is None]
    wrong = sum(
        abs(record.result.figures[name].value / true_figures(silicon, record.config)[name] - 1)
        > share
        for record in good
        for name, share in TOLERANCES.items()
    )
    hit = sum("# fault" in file.read_text() for file in folder.rglob("transcript.txt"))
    answer = dse.best(folder / "run")
    print(
        f"faults {faults}, retries {retries}, seed {seed}: {len(records)} trials, {hit} hit, "
        f"{len(records) - len(good)} failed, {wrong} wrong figures; {answer['verdict']} with "
        f"{json.dumps(list(answer['best']['config'].values()))}"
    )


if __name__ == "__main__":
    cases = [("0 %", 2, 0), *(("10 %", 2, seed) for seed in range(5)), ("10 %", 0, 0)]
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            search(Path(scratch), *case)
