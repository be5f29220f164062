"""Sends one request of an HTTP library in its site's turn, and again as a crawl would."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Generic, NoReturn, Protocol, TypeVar

from ..politeness.failures import FetchFailure
from ..politeness.fetching import Attempt, Outcome
from ..politeness.replies import IDEMPOTENT_METHODS, Judged, Sent
from ..urls import site_of
from .core import Core, Progress
from .decisions import RobotsRefused

MOST_IN_FLIGHT = 8
RETRY_TIMES = 2
LARGEST_ERROR_BODY, LONGEST_ERROR_SECONDS = 1_000_000, 2.0
RETRY_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 522, 524})  # These are Scrapy's defaults.
VISIT = "robots_plus_visit"  # This attribute of a response is for get_directives.

Response = TypeVar("Response")


class Call(Protocol, Generic[Response]):
    """One request, in its own library's terms."""

    url: str
    method: str
    agent: str
    body: bytes | None  # It is None for a stream, which cannot be sent twice.
    is_proxied: bool
    network_errors: tuple[type[Exception], ...]

    def header(self, name: str) -> str | None: ...

    def refuse_url(self) -> NoReturn:
        """Raise the library's own error for a URL that has no site, and so cannot be checked."""

    async def send(self, more_headers: Mapping[str, str]) -> Response: ...

    def describe(self, response: Response) -> tuple[int, Mapping[str, str]]: ...

    async def read(self, response: Response) -> None:
        """Keep as much of the body as `ErrorBody` takes, and free the connection."""

    async def preload(self, response: Response) -> None:
        """Read a body that the library would read next, too late to ask for it again."""

    def follow(self, response: Response, end: Callable[[], None]) -> Progress | None:
        """Have `end` called once the body is read or closed. None if it is already."""

    async def download(self, attempt: Attempt, agent: str, timeout: float) -> Outcome:
        """Fetch a file of rules the way that the request itself would go."""


class ErrorBody(bytearray):
    """A failed response is kept in case it is the last, but an endless one must not hold us up."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + LONGEST_ERROR_SECONDS

    def takes_more_after(self, chunk: bytes) -> bool:
        self.extend(chunk)
        return len(self) < LARGEST_ERROR_BODY and time.monotonic() < self._deadline


async def exchange(core: Core, call: Call[Response]) -> Response:
    site = site_of(call.url) or call.refuse_url()
    if core.config.ignore_hosts and core.config.ignores(site):
        await core.enter_turn(call.url, call.agent)  # The site's terms may still exclude it.
        return await _send(core, call)
    retries, last = 0, None
    while True:
        visit = core.visit(site, call.agent, call.url, body=call.body or b"", is_retry=retries > 0)
        try:
            await core.take_turn(visit, call.download, MOST_IN_FLIGHT)
        except RobotsRefused:
            if last is None:
                raise
            return last
        sent = Sent(call.method, retries, 0 if call.body is None else RETRY_TIMES, call.is_proxied)
        try:
            response = await _send(core, call)
            status, headers = call.describe(response)
            judged = core.answered(visit, sent, status, headers)
            vars(response)[VISIT] = visit
            has_failed = judged is not None or status in RETRY_STATUSES
            if is_final := not (has_failed and _is_resent(sent, judged)):
                end = partial(core.runtime.call_soon, partial(core.end, visit))
                if progress := call.follow(response, end):
                    core.unread[visit] = progress
            else:
                await call.read(last := response)
        except call.network_errors as error:
            last, is_final = None, False
            judged = core.replies.failed(visit, sent, FetchFailure.from_error(error))
            if not _is_resent(sent, judged):
                raise
        finally:
            if visit not in core.unread:
                core.end(visit)
        if is_final:
            try:
                await call.preload(response)
            except call.network_errors:  # One body that breaks off says nothing about its host.
                core.end(visit)
                last = judged = None
                if not _is_resent(sent, judged):
                    raise
            else:
                return response
        retries += not (judged and judged.is_free)


def _is_resent(sent: Sent, judged: Judged | None) -> bool:
    if not sent.retries_allowed:
        return False
    if judged and judged.is_free:
        return True
    had_no_effect = judged is not None and judged.failure.had_no_effect
    may_repeat = sent.method in IDEMPOTENT_METHODS or had_no_effect
    return may_repeat and sent.retries < sent.retries_allowed


async def _send(core: Core, call: Call[Response]) -> Response:
    signer = core.downloader.signer
    if signer is None or call.header("Signature"):
        return await call.send({})
    return await call.send(signer.headers_for(call.url, call.header("Host")))
