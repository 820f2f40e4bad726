"""Telling a lost connection from a program's own failure, with a stand-in for ssh."""

from pathlib import Path

import pytest

from targets.command.host import ConnectionLostError, Host

# As OpenSSH 9.2 does, it exits with 255 if the shell on the other side dies of a signal.
SSH = ["sh", "-c", 'sh -c "$1"; status=$?; [ $status -ne 137 ] && exit $status; exit 255', "ssh"]


@pytest.mark.parametrize(
    ("script", "status"), [("kill -SEGV $$", 139), ("echo no such key; exit 255", 254)]
)
def test_a_program_that_fails_is_no_lost_connection(script, status):
    assert Host(SSH, True, Path(), 60).run(["sh", "-c", script]).status == status


def test_a_connection_may_be_lost_after_much_output():
    with pytest.raises(ConnectionLostError):
        Host(SSH, True, Path(), 60).run(["sh", "-c", "seq 100; kill -9 $PPID"])
