import os
import queue
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from power.child import Child

TASKS = """
import os, socket, time

def double(parent):
    while (number := parent.receive()) >= 0:
        os.write(1, b"noise")
        parent.send(2 * number)
    os._exit(7)

def hold(parent):
    connection = socket.create_connection(parent.receive())
    time.sleep(60)
"""


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    (tmp_path / "child_tasks.py").write_text(TASKS)
    monkeypatch.syspath_prepend(tmp_path)
    root = Path(__file__).parents[2]
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{root}")
    return __import__("child_tasks")


def test_replies_survive_printing_and_a_crash_is_told(tasks):
    with Child(tasks.double, stderr=subprocess.DEVNULL) as child:
        with pytest.raises(queue.Empty):
            child.receive(0.01)
        child.send(21)
        assert child.receive(60) == 42
        child.send(-1)
        with pytest.raises(EOFError):
            child.receive(60)
        assert child.stop() == 7


def test_a_busy_child_ends_when_its_parent_is_killed(tasks):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = (
            "import os, child_tasks; from power.child import Child; c = Child(child_tasks.hold); "
            f"c.send({listener.getsockname()}); input(); os._exit(9)"
        )
        with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as parent:
            listener.settimeout(30)
            with listener.accept()[0] as connection:
                parent.communicate(b"\n")
                connection.settimeout(30)
                assert connection.recv(1) == b""
