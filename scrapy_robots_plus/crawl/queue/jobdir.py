"""Reads the requests of a stopped job, whichever of the three queues saved them.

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

from ...robotstxt.text import printable
from .. import hooks
from .site_queue import DownstreamQueues, Priority, QueueKey

logger = logging.getLogger(__name__)


class JobError(ValueError):
    """A JOBDIR that cannot be resumed."""

    def __init__(self, path: Path | str, problem: str) -> None:
        super().__init__(
            f"Cannot resume the job in JOBDIR: {path} {printable(problem)}. It is damaged, or was "
            "saved by another spider or queue, and has been left as it is. Resume it the way it "
            "was started, or set JOBDIR to a new folder."
        )


class SavedQueue(NamedTuple):
    name: str | None  # of its site queue, or of its slot under the default queue
    folder: str
    priority: Priority
    size: int
    sample: Request

    @property
    def is_ours(self) -> bool:
        return self.name == QueueKey.of(self.sample).name


def read_state(directory: Path) -> Any:
    path = directory / "active.json"
    try:
        return json.loads(path.read_bytes()) if path.exists() else ()
    except (OSError, ValueError) as error:
        raise JobError(path, f"cannot be read ({error})") from None


def inspect(directory: Path, state: Any, downstream: DownstreamQueues) -> list[SavedQueue]:
    saved = []
    for name, ranks in _ranks_by_name(directory, state).items():
        folder = str(directory) if name is None else f"{directory}/{hooks.queue_folder(name)}"
        for rank in set(ranks):
            both = Priority(rank, is_start=False), Priority(rank, is_start=True)
            found = [priority for priority in both if Path(priority.path(folder)).exists()]
            if not found:  # the default queue lists empty ones too, as does a job that was killed
                logger.warning("JOBDIR lists %s, which is gone", both[0].path(folder))
            for priority in found:
                size, sample = _read_through(folder, priority, downstream)
                if sample:
                    saved.append(SavedQueue(name, folder, priority, size, sample))
    return saved


def take_out(saved: SavedQueue, downstream: DownstreamQueues) -> Iterator[Request]:
    """Empty a saved queue, giving its requests in the order in which they were pushed."""
    with (
        TemporaryDirectory() as scratch,
        closing(downstream.build(scratch, saved.priority)) as spool,
    ):
        # Passing through a second queue of the same kind undoes a LIFO queue's reversal.
        with closing(downstream.build(saved.folder, saved.priority)) as requests:
            for request in _drain(requests):
                spool.push(request)
        if saved.name is not None:
            with suppress(OSError):  # other priorities remain
                Path(saved.folder).rmdir()
        yield from _drain(spool)


def _ranks_by_name(directory: Path, state: Any) -> dict[str | None, Any]:
    """ScrapyPriorityQueue saves a list of priorities; the other two, such a list for each name."""
    by_name = state if isinstance(state, dict) else {None: state}
    for ranks in by_name.values():
        if not isinstance(ranks, (list, tuple)) or not all(type(rank) is int for rank in ranks):
            raise JobError(directory / "active.json", "is not a list of priorities")
    return by_name


def _read_through(
    folder: str, priority: Priority, downstream: DownstreamQueues
) -> tuple[int, Request | None]:
    source, size, sample = Path(priority.path(folder)), 0, None
    copy: Any = shutil.copytree if source.is_dir() else shutil.copyfile
    with TemporaryDirectory() as scratch:
        try:
            copy(source, priority.path(scratch))
            with closing(downstream.build(scratch, priority)) as requests:
                for request in _drain(requests):
                    size, sample = size + 1, sample or request
        except Exception as error:  # unpickling can raise anything
            raise JobError(source, f"cannot be read ({type(error).__name__}: {error})") from None
    return size, sample


def _drain(requests: QueueProtocol) -> Iterator[Request]:
    for _ in range(len(requests)):
        if (request := requests.pop()) is None:
            raise EOFError("it ends early")
        yield request
