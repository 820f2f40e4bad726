import socket
import subprocess
import sys
import time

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


def flood(mebibytes):
    lines = f"for _ in range({mebibytes}): out(b'.' * (1 << 20))"
    script = f"import sys; out = sys.stdout.buffer.write; out(b'first')\n{lines}\nout(b'last')"
    return [sys.executable, "-c", script]


@pytest.mark.parametrize("mebibytes", [0, 1, 5])
def test_long_output_is_kept_whole_and_its_log_is_short(tmp_path, mebibytes):
    done = process.run(flood(mebibytes), timeout=60, log=tmp_path / "log")
    whole = "first" + "." * (mebibytes << 20) + "last"
    assert (done.output == whole, done.is_cut) == (True, False)
    if mebibytes == 5:
        note = f"\n[{(3 << 20) + 9:,} bytes are left out here]\n"
        whole = whole[: 1 << 20] + note + whole[-(1 << 20) :]
    assert (tmp_path / "log").read_bytes().endswith(b"\n" + whole.encode())


def test_output_beyond_the_limit_is_said_to_be_cut():
    done = process.run(flood(64), timeout=60)
    assert (len(done.output), done.output[-4:], done.is_cut) == (64 << 20, "last", True)


def test_a_running_command_does_not_fill_the_disk(tmp_path):
    *python, script = flood(20)
    script += "; sys.stdout.flush(); open('flooded', 'w'); import time; time.sleep(60)"
    with process.Process([*python, script], folder=tmp_path, log=tmp_path / "log") as running:
        while running.running and not (tmp_path / "flooded").exists():
            time.sleep(0.01)
        assert running.running
        assert (tmp_path / "log").stat().st_size < 2 << 20


def test_a_daemon_that_keeps_the_pipe_does_not_hold_up_the_command():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        wait = f"import socket; socket.create_connection({listener.getsockname()}, 60).recv(1)"
        start = f"subprocess.Popen({[sys.executable, '-c', wait]}, start_new_session=True)"
        script = f"import subprocess; {start}; print('started')"
        assert process.run([sys.executable, "-c", script], timeout=60).output.strip() == "started"


@pytest.mark.skipif(sys.platform == "win32", reason="there is no /dev/stderr")
def test_writing_to_dev_stderr_keeps_earlier_output():
    """If the output went to a file in place of a pipe, the shell would truncate it."""
    done = process.run(["sh", "-c", "echo HardFault; echo done > /dev/stderr"], timeout=60)
    assert done.output.split() == ["HardFault", "done"]


def test_a_python_script_may_print_a_micro_sign(monkeypatch):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    command = [sys.executable, "-c", "print('2 \\xb5s')"]
    assert process.run(command, timeout=60).output.strip() == "2 µs"


def test_on_windows_a_backslash_belongs_to_a_path(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = process.arguments(r"""C:\a.exe 'b\c d' "e\" #f""")
    assert words == ("C:\\a.exe", "b\\c d", "e\\", "#f")
