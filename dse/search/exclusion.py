"""Keeps two runs from driving one board at the same time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from dse.search.options import SearchOptions
from power.digests import digest
from power.errors import InputError
from targets.target import Target


@contextmanager
def sole_use(
    target: Target, folder: Path, options: SearchOptions, say: Callable[[str], None]
) -> Iterator[None]:
    """Refuse a second run into the same folder, and wait for one of the same study into another.

    A name given with --bench, or a shared database, says that this is a bench of its own.
    """
    with ExitStack() as stack:
        if target.is_shared:
            board = [target.board, options.bench]
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / f".{digest(board)}.lock", timeout=0))
            except Timeout:
                raise InputError(
                    f"{folder}: another dse run is measuring this board; wait for it to end, or "
                    "give --bench NAME if this is another board"
                ) from None
        if target.is_shared and not options.storage:
            locks = user_cache_path("mcu-dse") / "boards"
            lock = FileLock(locks / digest([*board, str(target.context.folder.resolve())]))
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except Timeout:
                say("Waiting for another run of this study to finish with the board.")
                stack.enter_context(lock)
            except OSError:  # There is nowhere to keep the lock, as in a read-only home.
                pass
        yield
