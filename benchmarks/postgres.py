"""A PostgreSQL server of our own on loopback, for the benchmark and the tests."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "not-for-logs"


def programs():
    """The folder with the server's programs, or None."""
    found = [
        *filter(None, [shutil.which("initdb")]),
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
    ]
    return Path(found[0]).resolve().parent if found else None


@contextmanager
def server():
    """Yields a function that makes an empty database and returns its URL."""
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as name, socket.socket() as probe:
        folder = Path(name)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        (folder / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [programs() / program, *map(str, arguments)]
            environment = os.environ | {"PGPASSWORD": PASSWORD, "LC_ALL": "C"}
            subprocess.run(
                command,
                user=user,
                cwd=folder,
                env=environment,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        def create(database):
            call("createdb", "-h", "127.0.0.1", "-p", port, "-U", "lab", database)
            return f"postgresql://lab:{PASSWORD}@127.0.0.1:{port}/{database}"

        call(
            "initdb",
            "-N",
            "-E",
            "UTF8",
            "-A",
            "scram-sha-256",
            "-U",
            "lab",
            "--pwfile=password",
            "data",
        )
        options = f"-p {port} -h 127.0.0.1 -k {folder}"
        call("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)
        try:
            yield create
        finally:
            call("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")
