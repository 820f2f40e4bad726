"""Four slow simulated benches on PostgreSQL beside one, and four of which one is killed.

python -m benchmarks.workers
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import postgres
from dse.store.folder import load_run
from dse.study.examples import copy_example

TRIALS, DELAY_S = 48, 5


def work(folder, url, count, kill_after=None):
    """Seconds until all have finished, with sign-off and reports."""
    started, outs = (
        time.monotonic(),
        [folder / f"{url.rpartition('/')[2]}-{n}" for n in range(count)],
    )
    command = [
        sys.executable,
        "-m",
        "dse",
        "run",
        folder,
        "--trials",
        str(TRIALS),
        "--storage",
        url,
    ]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    workers = [subprocess.Popen([*command, "--out", out], **quiet) for out in outs]
    had = []
    if kill_after:
        time.sleep(kill_after)
        workers[0].kill()
        workers.pop(0).wait()
        had = load_run(outs.pop(0)).records
    assert [worker.wait() for worker in workers] == [0] * len(workers)
    seconds = time.monotonic() - started
    records = max((load_run(out).records for out in outs), key=len)
    trials = [json.dumps(record.config) for record in records if record.role == "search"]
    assert len(trials) == len(set(trials)) == TRIALS and all(record in records for record in had)
    return seconds


def main():
    with tempfile.TemporaryDirectory() as name, postgres.server() as create:
        folder = Path(name)
        copy_example("audio", folder)
        with (folder / "study.toml").open("a") as file:
            file.write(f'\n[target.sim]\ndelay = "{DELAY_S} s"\n')
        one, four = (work(folder, create(f"of{count}"), count) for count in (1, 4))
        print(f"{TRIALS} trials: one bench {one:.0f} s, four {four:.0f} s, {one / four:.1f}x")
        hurt = work(folder, create("hurt"), 4, kill_after=four / 3)
        print(f"With one of the four killed: {hurt:.0f} s, and no trial lost or doubled")


if __name__ == "__main__":
    main()
