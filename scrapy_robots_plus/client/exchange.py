"""Sends one request of an HTTP library in its site's turn, and again as a crawl would."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Generic, NoReturn, Protocol, TypeVar

from ..politeness.answers import Wait, WaitKind
from ..politeness.backoff.control import Control
from ..politeness.backoff.judge import State
from ..politeness.backoff.tries import Fate, Role, Try
from ..politeness.failures import FetchFailure
from ..politeness.fetching import Attempt, Outcome
from ..politeness.replies import IDEMPOTENT_METHODS, Judged, Sent
from ..politeness.state import Host, Visit
from ..urls import require_site, site_of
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
    proxy: str | None
    network_errors: tuple[type[Exception], ...]

    def header(self, name: str) -> str | None: ...

    def refuse_url(self) -> NoReturn:
        """Raise the library's own error for a URL that has no site, and so cannot be checked."""

    async def send(self, more_headers: Mapping[str, str]) -> Response: ...

    def describe(self, response: Response) -> tuple[int, Mapping[str, str]]: ...

    async def is_block_page(self, response: Response, test: Callable[[object], bool]) -> bool:
        """Put a response to `test`, with its body. A block page is given the status 503."""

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
    retries, is_retry, last = 0, False, None
    while True:
        is_last_try = retries >= RETRY_TIMES
        details = {"body": call.body or b"", "is_retry": is_retry, "is_last_try": is_last_try}
        visit = core.visit(site, call.agent, call.url, **details)
        try:
            await core.take_turn(visit, call.download, MOST_IN_FLIGHT, call.proxy)
        except RobotsRefused:
            if last is None:
                raise
            return last
        allowed = 0 if call.body is None else RETRY_TIMES
        sent, is_retry = Sent(call.method, retries, allowed, bool(call.proxy)), True
        try:
            response = await _send(core, call)
            status, judged = await _answered(core, call, visit, sent, response)
            vars(response)[VISIT] = visit
            has_failed = judged is not None or status in RETRY_STATUSES
            if is_final := not (has_failed and _may_be_resent(sent, judged)):
                end = partial(core.runtime.call_soon, partial(core.end, visit))
                if progress := call.follow(response, end):
                    core.unread[visit] = progress
            else:
                await call.read(last := response)
        except call.network_errors as error:
            last, is_final = None, False
            judged = core.replies.failed(visit, sent, FetchFailure.from_error(error))
            core.end(visit)
            if not await _is_resent(core, visit, sent, judged):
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
                if not _may_be_resent(sent, judged):
                    raise
            else:
                return response
        elif last is not None and not await _is_resent(core, visit, sent, judged):
            return last
        retries += not (judged and judged.tried.fate is Fate.FREE_TRY)


async def _answered(
    core: Core, call: Call[Response], visit: Visit, sent: Sent, response: Response
) -> tuple[int, Judged | None]:
    status, headers = call.describe(response)
    if core.config.is_refusal and await call.is_block_page(response, core.replies.is_block_page):
        sent = sent._replace(is_block_page=True)
    judged = core.answered(visit, sent, status, headers)
    is_plain_get = call.method == "GET" and call.body == b"" and visit.role is not Role.CONTROL
    if status == 200 and is_plain_get and not judged:
        core.replies.may_be_repeated(visit, Control(call.url, partial(_control, core, call), dict))
    return status, judged


async def _control(core: Core, call: Call[Response], control: Control) -> None:
    visit = core.visit(require_site(call.url), call.agent, call.url, role=Role.CONTROL)
    sent = Sent(is_proxied=bool(call.proxy))
    try:
        with suppress(Exception):  # A control that cannot be sent is no control.
            await core.take_turn(visit, call.download, proxy=call.proxy)
            try:
                response = await _send(core, call, {"Cache-Control": "no-cache"})
                await _answered(core, call, visit, sent, response)
                await call.read(response)
            except call.network_errors as error:
                if not visit.is_judged:
                    core.replies.failed(visit, sent, FetchFailure.from_error(error))
    finally:
        core.end(visit)
        core.politeness.control_ended(visit.origin.host, control, visit)


def _may_be_resent(sent: Sent, judged: Judged | None) -> bool:
    if judged and judged.tried.fate is not Fate.AS_USUAL:
        return True
    had_no_effect = judged is not None and judged.failure.had_no_effect
    may_repeat = sent.method in IDEMPOTENT_METHODS or had_no_effect
    return may_repeat and sent.retries < sent.retries_allowed


async def _is_resent(core: Core, visit: Visit, sent: Sent, judged: Judged | None) -> bool:
    if judged and judged.tried.fate is Fate.HELD:
        await _await_verdict(core, visit.origin.host, judged.tried)
    return _may_be_resent(sent, judged)


async def _await_verdict(core: Core, host: Host, held: Try) -> None:
    """A call waits only for the controls that are due. Unless they fail, its URL is broken."""
    try:
        while held.fate is Fate.HELD and host.control and host.judge:
            if host.is_control_coming or host.test:
                await core.runtime.wait(Wait(WaitKind.VERDICT, host))
            elif host.judge.state is State.TESTING:
                await core.send_control(host)
            else:
                break
    finally:
        core.replies.release(host, held, Fate.AS_USUAL)


async def _send(
    core: Core, call: Call[Response], headers: Mapping[str, str] | None = None
) -> Response:
    signer = core.downloader.signer
    is_signed_here = signer is not None and not call.header("Signature")
    signature = (
        signer.headers_for(call.url, call.header("Host")) if is_signed_here and signer else {}
    )
    return await call.send({**(headers or {}), **signature})
