"""Kills a bench run at random moments and resumes it: no finished trial may be lost or doubled.

python -m benchmarks.kills [KILLS]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dse.store.folder import load_run
from dse.study.examples import copy_example

TRIALS = 40


def stored(folder):
    return list(load_run(folder).records) if (folder / "run.json").is_file() else []


def main(kills):
    rng, landed, verdicts = random.Random(0), 0, []
    with tempfile.TemporaryDirectory() as name:
        copy_example("audio", Path(name))
        command = [sys.executable, "-m", "dse", "run", name, "--trials", str(TRIALS), "--json"]
        started = time.monotonic()
        subprocess.run([*command, "--trials", "1", "--out", f"{name}/probe"], capture_output=True)
        life = time.monotonic() - started  # Start-up, a trial and a sign-off, on this machine.
        while landed < kills:
            folder, before = Path(name, f"run{len(verdicts)}"), []
            while True:
                process = subprocess.Popen(
                    [*command, "--out", folder],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    text=True,
                )
                try:
                    out, errors = process.communicate(
                        timeout=rng.uniform(0.1, life) if landed < kills else None
                    )
                except subprocess.TimeoutExpired:
                    process.kill()
                    out, errors = process.communicate()
                    landed += 1
                now = stored(folder)
                trials = [json.dumps(r.config) for r in now if r.role == "search"]
                shown = [
                    int(line.split()[1].strip(":")) + 1
                    for line in errors.splitlines()
                    if line.startswith("trial ")
                ]
                assert now[: len(before)] == before, "a stored trial changed"
                assert len(trials) >= max(shown, default=0), "a trial that was shown is lost"
                assert len(trials) == len(set(trials)), "a trial was doubled"
                before = now
                if process.returncode >= 0:
                    break
            assert process.returncode == 0 and len(trials) == TRIALS, errors
            best = json.loads(out)["best"]
            assert abs(best["average_power_mw"] / 22.6 - 1) < 0.01, "not the published 22.6 mW"
            verdicts.append(
                f"{best['config']['core_clock_mhz']:g} MHz, {best['average_power_mw']:.2f} mW"
            )
    print(f"{landed} kills in {len(verdicts)} runs of {TRIALS} trials; none lost or doubled")
    print("Each run passes with:", "; ".join(verdicts))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
