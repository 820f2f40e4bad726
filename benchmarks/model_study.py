"""A study that compiles its model, with an empty cache and then with a full one.

Usage: python benchmarks/model_study.py [STUDY]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STUDY = Path(__file__).parents[1] / "studies" / "denoiser"


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(study: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("cold", "cached"):
            wall, cpu = time.monotonic(), cpu_seconds()
            done = subprocess.run(
                [sys.executable, "-m", "dse", "run", study, "--out", Path(folder, name)],
                env=os.environ | {"DSE_CACHE": str(Path(folder, "cache"))},
                capture_output=True,
                text=True,
                check=True,
            )
            print(
                f"{name}: {time.monotonic() - wall:.1f} s, {cpu_seconds() - cpu:.1f} s of CPU, "
                f"{done.stderr.count('lowering')} lowerings"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else STUDY)
