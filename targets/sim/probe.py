"""The simulated board's flash tool: `probe.py URL reset`, or `probe.py URL flash KNOB=VALUE...`."""

import json
import socket
import sys


def main(url: str, *words: str) -> str | None:
    host, _, port = url.removeprefix("socket://").rpartition(":")
    try:
        with socket.create_connection((host, int(port)), timeout=30) as probe:
            probe.sendall(json.dumps(words).encode() + b"\n")
            reply = probe.makefile(encoding="utf-8").readline().strip()
    except (OSError, ValueError) as error:
        reply = f"{url}: {error}"
    return None if reply == "ok" else reply or "no reply"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
