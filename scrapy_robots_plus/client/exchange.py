"""Sends one request of an HTTP library in its site's turn, and again if that is due."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

from ..politeness.answers import Wait, WaitKind
from ..politeness.backoff.control import NO_CACHE, Control, suits_a_control
from ..politeness.backoff.judge import State
from ..politeness.backoff.tries import Fate, Role, Try
from ..politeness.failures import FetchFailure
from ..politeness.replies import IDEMPOTENT_METHODS, Judged, Sent
from ..politeness.state import Visit
from .core import Core, Route
from .decisions import Decision, RobotsRefused

MOST_IN_FLIGHT = 8
RETRY_TIMES = 2
LARGEST_ERROR_BODY, LONGEST_ERROR_SECONDS = 1_000_000, 2.0
RETRY_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 522, 524})  # These are Scrapy's defaults.
LOGIN_HEADERS = ("Cookie", "Authorization")

Response = TypeVar("Response")

# Each request has its latest visit, for get_directives. A pickled response takes none along.
visits: WeakKeyDictionary[Any, Visit] = WeakKeyDictionary()


class Call(Route, Protocol, Generic[Response]):
    """One request, in its own library's terms."""

    request: Any
    url: str
    method: str
    agent: str
    body: bytes | None  # It is None for a stream, which cannot be sent twice.

    def error_for(self, decision: Decision) -> RobotsRefused:
        """One that the library's own handlers catch too."""

    def is_sites_failure(self, error: Exception) -> bool:
        """Whether it is a network error for which no proxy, pool or certificate is to blame."""

    async def send(
        self, more_headers: Mapping[str, str], exchange: "Exchange[Any]"
    ) -> Response: ...

    def describe(self, response: Response) -> tuple[int, Mapping[str, str]]: ...

    async def is_block_page(self, response: Response, test: Callable[[object], bool]) -> bool:
        """Put a response to `test`, with its body. A block page is given the status 503."""

    async def read(self, response: Response) -> None:
        """Keep as much of the body as `ErrorBody` takes, and free the connection."""

    async def preload(self, response: Response) -> None:
        """Read a body that the library would read next, too late to ask for it again."""

    def as_control(self, waiting: Any) -> "Call[Response]":
        """The same again, with the login and the timeout of the call that waits for it, if any."""


class ErrorBody(bytearray):
    """A failed response is kept in case it is the last, but an endless one must not hold us up."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + LONGEST_ERROR_SECONDS

    def takes_more_after(self, chunk: bytes) -> bool:
        self.extend(chunk)
        return len(self) < LARGEST_ERROR_BODY and time.monotonic() < self._deadline


class Exchange(Generic[Response]):
    """A turn ends once `run` has the answer, so a stream that is left open holds up nothing."""

    visit: Visit

    def __init__(self, core: Core, call: Call[Response], role: Role = Role.PAGE) -> None:
        self._core, self._call, self._role = core, call, role
        self._retries, self._has_begun, self._refusals = 0, False, 0
        self._judged: Judged | None = None
        self._is_ignored = bool(core.config.ignore_hosts) and core.config.ignores(call.site)

    async def run(self) -> Response:
        """An adapter or a body may make a request of its own, to which it then lends its turn."""
        core, caller = self._core, self._core.runtime.caller()
        outer, core.exchanges[caller] = core.exchanges.get(caller), self
        lends_turn = outer and outer._has_turn
        if outer and lends_turn:
            core.end(outer.visit)
        try:
            return await self._try_until_done()
        finally:
            del core.exchanges[caller]
            if outer:
                core.exchanges[caller] = outer
            if outer and lends_turn:
                await outer._take_turn()

    @property
    def _has_turn(self) -> bool:
        return self._has_begun and self.visit.in_flight

    async def _try_until_done(self) -> Response:
        core, call, last = self._core, self._call, None
        while True:
            try:
                if self._is_ignored:  # The site's terms may still exclude it.
                    await core.enter_turn(call.url, call.agent)
                    return await self._send()
                await self._take_turn()
            except RobotsRefused as refused:
                if last is None:
                    raise call.error_for(refused.decision) from None
                return last
            try:
                response = await self._send()
                status = await self._answered(response)
                has_failed = self._judged is not None or status in RETRY_STATUSES
                if not (has_failed and self._may_be_resent()):
                    await call.preload(response)
                    return response
                await call.read(last := response)
            except Exception as error:
                if not call.is_sites_failure(error):
                    raise
                last = None
                self.failed(error)
                if not await self._is_resent():
                    raise
            else:
                if not await self._is_resent():
                    return response
            finally:
                self._end_visit()

    async def _take_turn(self) -> None:
        call, is_last_try = self._call, self._retries >= RETRY_TIMES
        self.visit = visit = self._core.visit(
            call.site,
            call.agent,
            call.url,
            body=call.body or b"",
            role=self._role,
            is_retry=self._has_begun,
            is_last_try=is_last_try,
        )
        await self._core.take_turn(visit, call, MOST_IN_FLIGHT)
        visits[call.request], self._judged, self._has_begun = visit, None, True
        self._refusals = visit.origin.host.refusals

    async def _send(self) -> Response:
        call, signer = self._call, self._core.downloader.signer
        signature = signer.headers_for(call.url, call.headers) if signer else {}
        return await call.send(signature, self)

    async def _answered(self, response: Response) -> int:
        core, call = self._core, self._call
        status, headers = call.describe(response)
        has_test = core.config.is_refusal is not None
        is_block_page = has_test and await call.is_block_page(response, core.replies.is_block_page)
        self.answered(status, headers, is_block_page)
        is_plain_get = call.method == "GET" and call.body == b"" and self._role is Role.PAGE
        if status == 200 and is_plain_get and not self._judged:
            control = Control(call.url, partial(_send_control, core, call), dict)
            core.replies.may_be_repeated(self.visit, control)
        return status

    # The library calls these three for each try of its own.

    def answered(
        self, status: int, headers: Mapping[str, str], is_block_page: bool = False
    ) -> None:
        if not (self._is_ignored or self._is_reported):
            sent = self._sent(is_block_page)
            self._judged = self._core.answered(self.visit, sent, status, headers)

    def failed(self, error: BaseException) -> None:
        """A body that breaks off comes after its answer, and so says nothing about its host."""
        if not (self._is_ignored or self._is_reported):
            failure = FetchFailure.from_error(error)
            self._judged = self._core.replies.failed(self.visit, self._sent(), failure)

    async def take_another_turn(self) -> None:
        if not self._is_ignored:
            self._end_visit()
            self._retries += 1
            await self._take_turn()

    @property
    def _is_reported(self) -> bool:
        return self.visit.status is not None or self._judged is not None

    def _sent(self, is_block_page: bool = False) -> Sent:
        allowed = 0 if self._call.body is None else RETRY_TIMES
        is_proxied = bool(self._call.proxy)
        return Sent(self._call.method, self._retries, allowed, is_proxied, False, is_block_page)

    def _end_visit(self) -> None:
        self._core.end(self.visit)
        if self._judged:
            self._core.replies.release(self.visit.origin.host, self._judged.tried, Fate.AS_USUAL)

    @property
    def _has_extra_try(self) -> bool:
        """A named time or a refusal earns one, and so may the status that its host refuses with."""
        judged, host = self._judged, self.visit.origin.host
        if judged is None or judged.tried.fate is Fate.AS_USUAL:
            return False
        is_like_refusals = host.judge and host.judge.pages.is_like_refusals(judged.tried)
        if is_like_refusals and judged.tried.fate is Fate.SPARE_TRY:
            return True
        return bool(judged.failure.retry_after) or host.refusals > self._refusals

    def _may_be_resent(self) -> bool:
        judged, call = self._judged, self._call
        if judged and (judged.failure.retry_after or 0) > self._core.config.max_pause:
            return False
        if self._has_extra_try or (judged and judged.tried.fate is Fate.HELD):
            return True
        had_no_effect = judged is not None and judged.failure.had_no_effect
        may_repeat = call.body is not None and (call.method in IDEMPOTENT_METHODS or had_no_effect)
        return may_repeat and self._retries < RETRY_TIMES

    async def _is_resent(self) -> bool:
        self._core.end(self.visit)
        if tried := self._judged and self._judged.tried:
            await self._await_verdict(tried)
        is_resent = self._may_be_resent()
        self._retries += not (self._has_extra_try and tried and tried.fate is Fate.FREE_TRY)
        return is_resent

    async def _await_verdict(self, tried: Try) -> None:
        """A call waits only for the controls that are due. Unless they fail, its URL is broken."""
        core, host = self._core, self.visit.origin.host
        while tried.fate is Fate.HELD and host.control and host.judge:
            if host.is_control_coming or host.test:
                await core.runtime.wait(Wait(WaitKind.VERDICT, host))
            elif host.judge.state is State.TESTING:
                await core.send_control(host, self._call)
            else:
                break
        core.replies.release(host, tried, Fate.AS_USUAL)

    async def run_as_control(self, control: Control) -> None:
        try:
            with suppress(Exception):  # A control that cannot be sent is no control.
                await self._take_turn()
                try:
                    await self._answered(response := await self._send())
                    await self._call.read(response)
                except Exception as error:
                    if self._call.is_sites_failure(error):
                        self.failed(error)
        finally:
            self._core.end(self.visit)
            self._core.politeness.control_ended(self.visit.origin.host, control, self.visit)


async def _send_control(
    core: Core, page: Call[Any], control: Control, waiting: Route | None
) -> None:
    await Exchange(core, page.as_control(waiting), Role.CONTROL).run_as_control(control)


def headers_of_control(page: Route, waiting: Route | None) -> dict[str, str]:
    """The page's own, but a script may have logged in anew since it asked for that."""
    headers = {name.title(): value for name, value in page.headers.items()}
    if waiting and waiting.site == page.site:
        headers = {name: value for name, value in headers.items() if name not in LOGIN_HEADERS}
        headers |= {
            name: waiting.headers[name] for name in LOGIN_HEADERS if name in waiting.headers
        }
    return {name: headers[name] for name in filter(suits_a_control, headers)} | NO_CACHE
