"""The exact front of a million estimated configurations, beside Optuna's own front of them."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from optuna.study._multi_objective import _is_pareto_front

from dse.judging.front import front
from dse.study.file import load_study
from dse.study.planning import workload_of
from dse.study.setup import set_up

STAGES = "stage,cycles,macs,weights [KiB],output [KiB]\n" + "".join(
    f"s{n},{40_000 * n},{900_000 * n},{30 * n},{n}\n" for n in range(1, 6)
)
STUDY = """
budget.latency = "10 ms"
model.source = "stages.csv"
device.profile = "imxrt700"
space.core_clock = { from = "45 MHz", to = "325 MHz", step = "3.5 MHz" }
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stages.csv").write_text(STAGES)
        Path(folder, "study.toml").write_text(STUDY)
        start = time.process_time()
        setup = set_up(load_study(Path(folder)), print)
    results = setup.target(workload_of(setup), Path()).evaluate_all(setup.space.listed)
    latency, power = results.values("latency"), results.values("average_power")
    estimated = time.process_time()
    rows = front(latency, power)
    done = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(results):,} configurations, {len(rows)} on the front")
    print(f"estimate {estimated - start:.2f} s + front {done - estimated:.2f} s of CPU")
    print(f"peak memory {peak:.0f} MiB")

    theirs = _is_pareto_front(np.column_stack([latency, power]), assume_unique_lexsorted=False)
    same = set(zip(latency[theirs], power[theirs], strict=True)) == set(
        zip(latency[rows], power[rows], strict=True)
    )
    print(f"Optuna's front alone {time.process_time() - done:.2f} s; the same points: {same}")


if __name__ == "__main__":
    main()
