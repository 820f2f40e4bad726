"""Reading a table, beside pandas.read_csv, which only parses it. CPU time and peak memory."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

READERS = {
    "mcu-dse": (
        "from targets.table import TableSettings, read_table",
        "read_table(TableSettings(path=path))",
    ),
    "pandas": ("import pandas", "pandas.read_csv(path)"),
}
TIMED = """
import pathlib, resource, sys, time
{}
path, start = pathlib.Path(sys.argv[1]), time.process_time()
{}
print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def write_table(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    with path.open("w", encoding="utf-8") as file:
        file.write("core_clock [MHz],backend,sleep,variant,latency [ms],average_power [mW]\n")
        for row in range(rows):
            backend, sleep = ("npu", "dsp")[row % 2], ("none", "deep_sleep")[row // 2 % 2]
            settings = f"{45 + row // 4 % 250},{backend},{sleep},v{row // 1000}"
            file.write(f"{settings},{random.uniform(1, 9):.4f},{random.uniform(5, 50):.4f}\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rows in (10_000, 100_000, 1_000_000):
            write_table(path := Path(folder, "table.csv"), rows)
            for name, code in READERS.items():
                command = [sys.executable, "-c", TIMED.format(*code), path]
                seconds, megabytes = map(float, subprocess.check_output(command).split())
                print(f"{rows:>9,} rows  {name:8} {seconds:6.2f} s  {megabytes:5.0f} MiB")


if __name__ == "__main__":
    main()
