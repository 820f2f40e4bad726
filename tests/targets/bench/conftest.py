import json
import shutil
from functools import partial
from pathlib import Path

import pytest

from benchmarks.truth import true_figures
from dse.study.file import load_study
from dse.study.planning import workload_of
from dse.study.setup import set_up
from targets.sim.truth import Silicon

STUDIES = Path(__file__).parents[3] / "studies"
STUDY = """
[budget]
latency = "3 ms"
{power}
[model]
source = "stages.csv"
[device]
profile = "imxrt700"
[search]
repeats = 1
[space]
core_clock = {clocks}
sleep = {sleeps}
backend = {{ encoder = ["npu"], recurrent = ["npu"], decoder = ["npu"] }}
layout = ["npu"]
weights = ["sram"]
unused_domains = ["off"]
[target]
kind = "bench"
{target}
{meter}
"""
PPK2 = 'kind = "ppk2"\naccuracy = "2 %"\nport = "sim"'


class Study:
    """The tuned audio model in a small space, with a [target] and a [meter] of the test's own."""

    def __init__(self, folder, target="", meter=PPK2, clocks=(155, 192, 250), sleeps=None):
        shutil.copy(STUDIES / "audio/stages.csv", folder)
        self.folder, self.path = folder, folder / "study.toml"
        self.path.write_text(
            STUDY.format(
                clocks=json.dumps([f"{clock} MHz" for clock in clocks]),
                sleeps=json.dumps(sleeps or ["none", "deep_sleep"]),
                power='average_power = "25 mW"' if meter else "",
                target=target,
                meter=f'[meter]\nvoltage = "1.8 V"\n{meter}' if meter else "",
            )
        )
        self._setup = setup = set_up(load_study(self.path), print)
        self.silicon = Silicon(setup.study.device, setup.costs, workload_of(setup))
        self.knobs, self.truth = setup.space.knobs, partial(true_figures, self.silicon)

    def bench(self):
        return self._setup.target(workload_of(self._setup), self.folder / "run/work")

    def config(self, mhz=192, sleep="deep_sleep"):
        firsts = {knob.name: knob.values[0] for knob in self._setup.space.knobs}
        return firsts | {"core_clock": mhz * 1e6, "sleep": sleep}

    def trial(self, config=None, **options):
        with self.bench() as bench:
            return bench.evaluate(config or self.config(), self.folder / "trial", **options)


@pytest.fixture
def study(tmp_path):
    return lambda *arguments, **options: Study(tmp_path, *arguments, **options)
