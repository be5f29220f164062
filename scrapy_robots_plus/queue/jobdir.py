"""Reads the requests of a paused job, whichever of the three queues saved them.

Opening one of Scrapy's disk queues may rewrite or delete it, so a job is first read through on
a copy. Nothing in JOBDIR changes unless all of it can be read.
"""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.pqueues import QueueProtocol

from .. import compat
from ..printable import printable
from .lanes import Route
from .shelves import Level, Shelves

logger = logging.getLogger(__name__)


class JobError(ValueError):
    """A JOBDIR that cannot be resumed."""

    def __init__(self, path: Path | str, problem: str) -> None:
        super().__init__(
            f"Cannot resume the job in JOBDIR: {path} {printable(problem)}. It is damaged, or was "
            "saved by another spider or queue, and has been left as it is. Resume it the way it "
            "was started, or set JOBDIR to a new folder."
        )


class SavedShelf(NamedTuple):
    name: str | None  # of its lane, or of its slot under the default queue
    folder: str
    level: Level
    size: int
    sample: Request

    @property
    def is_ours(self) -> bool:
        return self.name == Route.of(self.sample).name


def read_state(directory: Path) -> Any:
    path = directory / "active.json"
    try:
        return json.loads(path.read_bytes()) if path.exists() else ()
    except (OSError, ValueError) as error:
        raise JobError(path, f"cannot be read ({error})") from None


def inspect(directory: Path, state: Any, shelves: Shelves) -> list[SavedShelf]:
    saved = []
    for name, ranks in _ranks_by_name(directory, state).items():
        folder = str(directory) if name is None else f"{directory}/{compat.queue_folder(name)}"
        for rank in set(ranks):
            levels = [Level(rank, is_start) for is_start in (False, True)]
            levels = [level for level in levels if Path(level.path(folder)).exists()]
            if not levels:  # the default queue lists empty ones too, as does a job that was killed
                logger.warning("JOBDIR lists %s, which is gone", Level(rank, False).path(folder))
            for level in levels:
                size, sample = _read_through(folder, level, shelves)
                if sample:
                    saved.append(SavedShelf(name, folder, level, size, sample))
    return saved


def take_out(saved: SavedShelf, shelves: Shelves) -> Iterator[Request]:
    """Empty a shelf, giving its requests in the order in which they were pushed."""
    with TemporaryDirectory() as scratch, closing(shelves.build(scratch, saved.level)) as spool:
        # Passing through a second queue of the same kind undoes a LIFO queue's reversal.
        with closing(shelves.build(saved.folder, saved.level)) as shelf:
            for request in _drain(shelf):
                spool.push(request)
        if saved.name is not None:
            with suppress(OSError):  # other levels remain
                Path(saved.folder).rmdir()
        yield from _drain(spool)


def _ranks_by_name(directory: Path, state: Any) -> dict[str | None, Any]:
    """ScrapyPriorityQueue saves a list of priorities; the other two, such a list for each name."""
    by_name = state if isinstance(state, dict) else {None: state}
    for ranks in by_name.values():
        if not isinstance(ranks, (list, tuple)) or not all(type(rank) is int for rank in ranks):
            raise JobError(directory / "active.json", "is not a list of priorities")
    return by_name


def _read_through(folder: str, level: Level, shelves: Shelves) -> tuple[int, Request | None]:
    source, size, sample = Path(level.path(folder)), 0, None
    with TemporaryDirectory() as scratch:
        try:
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, level.path(scratch))
            with closing(shelves.build(scratch, level)) as shelf:
                for request in _drain(shelf):
                    size, sample = size + 1, sample or request
        except Exception as error:  # unpickling can raise anything
            raise JobError(source, f"cannot be read ({type(error).__name__}: {error})") from None
    return size, sample


def _drain(shelf: QueueProtocol) -> Iterator[Request]:
    for _ in range(len(shelf)):
        if (request := shelf.pop()) is None:
            raise EOFError("it ends early")
        yield request
