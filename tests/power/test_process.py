import socket
import subprocess
import sys

import pytest

from power import InputError, process

# Holds a connection open for as long as it lives.
CHILD = "import socket, time; s = socket.create_connection(('127.0.0.1', {})); time.sleep(60)"


def test_a_value_stays_one_argument():
    command = process.fill(
        [sys.executable, "-c", "import sys; print(sys.argv[1:])", "{v}"], {"v": "a b; $c"}
    )
    assert process.run(command, timeout=60).output.strip() == "['a b; $c']"


def test_shell_syntax_is_refused():
    with pytest.raises(InputError, match="no shell"):
        process.arguments("make && make flash")


@pytest.mark.parametrize("ending", ["p.wait(0)", "os._exit(9)"])
def test_no_grandchild_outlives_a_time_out_or_a_kill(ending):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        child = [sys.executable, "-c", CHILD.format(listener.getsockname()[1])]
        tool = [sys.executable, "-c", f"import subprocess; subprocess.run({child})"]
        script = (
            f"import os; from power.process import Process; p = Process({tool}); input(); {ending}"
        )
        with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as parent:
            listener.settimeout(30)
            with listener.accept()[0] as connection:
                parent.communicate(b"\n")
                connection.settimeout(30)
                assert connection.recv(1) == b""
