import subprocess
import sys
import time

import pytest

from dse.store.folder import load_run
from power.errors import Error

STUDY = """\
[budget]
latency = "3 ms"
average_power = "25 mW"

[model]
source = "stages.csv"

[device]
profile = "imxrt700"

[space]
core_clock = ["165 MHz", "180 MHz", "192 MHz", "210 MHz"]
backend.net = "npu"
sleep = ["sleep", "deep_sleep"]
unused_domains = "off"

[search]
repeats = 1

[target]
kind = "bench"

[meter]
kind = "ppk2"
port = "sim"
voltage = "1.8 V"
accuracy = "2 %"
"""


@pytest.fixture
def study(tmp_path):
    """A simulated bench with eight configurations. Call it to change its text."""
    (tmp_path / "stages.csv").write_text("stage,backend,cycles\nnet,npu,459000\n")

    def write(old="", new="", name="study.toml"):
        assert old in STUDY
        (tmp_path / name).write_text(STUDY.replace(old, new) if old else STUDY)
        return name

    return write


@pytest.fixture
def start(tmp_path):
    """Starts the command without waiting for it."""
    started = []

    def start(*arguments, **options):
        command = [sys.executable, "-m", "dse", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def await_records():
    def wait(folder, count):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            try:
                if len(records := load_run(folder).records) >= count:
                    return records
            except Error:
                pass
            time.sleep(0.1)
        pytest.fail(f"{folder} never had {count} records")

    return wait
