"""The product in a process of its own, so that it is imported once and a hang can be ended."""

import logging
import multiprocessing
import os
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

PATIENCE = 600
"""A run that takes more seconds than this has hung. A usual one takes 20."""


def _serve(pipe: Connection) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    logging.disable(logging.CRITICAL)
    import dse

    while job := pipe.recv():
        folder, options = job
        try:
            trials = dse.run(folder / "study.toml", out=folder / "run", **options)
            reasons = [reason for reason in trials.get("reason", ()) if isinstance(reason, str)]
            pipe.send(dse.best(folder / "run") | {"reasons": reasons})
        except dse.Error as error:
            pipe.send({"verdict": "refused", "why": str(error)})
        except KeyboardInterrupt:
            pipe.send({"verdict": "traceback", "why": "it was interrupted"})
        except Exception:
            pipe.send({"verdict": "traceback", "why": traceback.format_exc()})


class Worker:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def run(self, folder: Path, options: dict[str, str]) -> dict[str, Any]:
        """Return the answer of `dse.best`, or a `verdict` of refused, traceback or hang."""
        self._pipe.send((folder, options))
        try:
            if self._pipe.poll(PATIENCE):
                return self._pipe.recv()
            answer = {"verdict": "hang", "why": f"no answer within {PATIENCE} s"}
        except EOFError:
            answer = {"verdict": "traceback", "why": "the process died"}
        self.close()
        self._start()
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
