"""How far composed estimates are from those of really building mixed assignments.

Usage: python benchmarks/composition.py [STUDY] [COUNT]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from dse.study.file import load_study
from dse.study.planning import workload_of
from dse.study.setup import set_up
from targets.estimate.estimate import Estimate
from targets.knobs import stage_of

STUDY = Path(__file__).parents[1] / "studies" / "denoiser"


def main(study: Path, count: int) -> None:
    setup = set_up(load_study(study), print)
    workload = workload_of(setup)
    estimate = Estimate(setup.study.device, setup.costs, workload, setup.space.knobs)
    batch = setup.space.batch(setup.space.sample(np.random.default_rng(0), 1000))
    seen, errors = set(), []
    print(f"{'assignment':58}{'composed':>11}{'built':>11}{'error':>8}{'RAM':>7}{'SQNR':>7}")
    for config in map(batch.config, range(len(batch))):
        backends = [v for k, v in config.items() if stage_of(k) not in (None, "io")]
        name = " ".join(map(str, [*backends, config.get("layout", ""), config.get("weights", "")]))
        composed = estimate.explain(config)
        if len(set(backends)) == 1 or name in seen or composed.failure or len(errors) == count:
            continue
        seen.add(name)
        with tempfile.TemporaryDirectory() as folder:
            real = setup.target(workload, Path()).evaluate(config, Path(folder), thorough=True)
        if real.failure:
            print(f"{name:58}{real.failure}")
            continue
        ours, theirs = ({k: f.value for k, f in r.figures.items()} for r in (composed, real))
        errors.append(ours["inference"] / theirs["inference"] - 1)
        print(
            f"{name:58}{ours['inference'] * 1e3:8.3f} ms{theirs['inference'] * 1e3:8.3f} ms"
            f"{errors[-1]:+8.1%}{ours['ram'] / theirs['ram'] - 1:+7.0%}{theirs['sqnr']:7.1f}",
            flush=True,
        )
    print(f"worst of {len(errors)}: {max(map(abs, errors)):.1%}")


if __name__ == "__main__":
    given = sys.argv[1:]
    main(Path(given[0]) if given else STUDY, int(given[1]) if given[1:] else 12)
