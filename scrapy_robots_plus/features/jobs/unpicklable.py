"""The requests that a job cannot pickle, such as those with an ItemLoader or a lambda.

Scrapy's scheduler keeps them in memory. Until they are done, the job keeps the stored page that led
to them, and does not note them as seen. The next run can then get them from that page again.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler

from ...crawl.common.messages import copy_for_scheduler, is_safe_to_repeat
from ...crawl.common.pages import current_page
from ...crawl.compat import hooks
from . import patches
from .job import Job
from .seen_file import SeenFile

logger = logging.getLogger(__name__)

STALLED_RUNS = "robots_plus_stalled_runs"
# Runs that are too short to get past such a page would otherwise repeat it for ever.
MOST_STALLED_RUNS = 3


@dataclass(slots=True)
class _Step:
    """A request on the way from a stored page. It ends once all that came of it has ended."""

    parent: "_Step | None"
    is_reachable: bool  # The next run would get to this request again.
    on_end: Callable[[], None]
    unfinished: int = 1  # The request itself, and the steps that come from it.


class Unpicklable:
    def __init__(
        self,
        crawler: Crawler,
        claims: Mapping[Request, int],
        seen: SeenFile,
        end_claim: Callable[[Request], None],
    ) -> None:
        self._claims, self._seen, self._end_claim = claims, seen, end_claim
        self._steps: WeakKeyDictionary[Request, _Step] = WeakKeyDictionary()
        self._pages: set[Request] = set()  # The stored requests whose steps have not ended.
        # For a request that is about to be queued, the one whose callback or retry gave it.
        self._sources: WeakKeyDictionary[Request, Request | None] = WeakKeyDictionary()
        self._has_progressed = False
        patches.before_scheduling(hooks.engine_of(crawler), self._sources.__setitem__)

    @contextmanager
    def pushing(self, request: Request) -> Iterator[None]:
        """Wrap the storing of a request, which raises ValueError if it cannot be pickled."""
        fingerprint, source = self._seen.take_latest(), self._sources.pop(request, None)
        try:
            yield
        except ValueError:
            source = source or getattr(current_page(), "request", None)  # For `engine.crawl`.
            if parent := self._parent_of(request, source) if source else None:
                parent.unfinished += 1
            is_reachable = parent is not None and parent.is_reachable
            self._steps[request] = _Step(parent, is_reachable, partial(self._see, fingerprint))
            raise
        self._seen.add(fingerprint)

    def follows(self, request: Request) -> bool:
        return request in self._steps

    def finished(self, request: Request) -> None:
        step: _Step | None = self._steps.pop(request)
        while step:
            step.unfinished -= 1
            if step.unfinished:
                return
            step.on_end()
            step = step.parent

    def queue_pages_again(self, job: Job) -> None:
        """At a stop, leave the next run the pages whose requests this one loses."""
        if self._pages:
            logger.warning(
                "The next run fetches %d pages again, to get back their requests that cannot be "
                "pickled. The items of those pages may come twice.",
                len(self._pages),
            )
        for page in list(self._pages):
            copy = copy_for_scheduler(job.load(self._claims[page]))
            stalled_runs = copy.meta.get(STALLED_RUNS, 0) + 1
            copy.meta[STALLED_RUNS] = 0 if self._has_progressed else stalled_runs
            job.push(copy)
            self._end_page(page)

    def _parent_of(self, request: Request, source: Request) -> _Step | None:
        is_retry = (request.method, request.url) == (source.method, source.url)
        if not (is_retry or is_safe_to_repeat(source)):
            return None
        if step := self._steps.get(source):
            return step if is_retry or step.is_reachable else None
        if source not in self._claims or source.meta.get(STALLED_RUNS, 0) >= MOST_STALLED_RUNS:
            return None
        self._pages.add(source)
        return self._steps.setdefault(source, _Step(None, True, partial(self._end_page, source)))

    def _see(self, fingerprint: bytes) -> None:
        self._seen.add(fingerprint)
        self._has_progressed |= bool(fingerprint)

    def _end_page(self, page: Request) -> None:
        self._pages.remove(page)
        self._end_claim(page)
