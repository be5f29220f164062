"""Sends one request of an HTTP library in its site's turn, and again if that is due."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from http.cookiejar import CookieJar
from typing import Any, Generic, Protocol, TypeVar
from urllib.request import Request
from weakref import WeakKeyDictionary

from ..core.health.attempts import Retry
from ..core.replies import IDEMPOTENT_METHODS, NOTABLE_STATUSES, Failed, Sent
from ..core.request import RequestState
from ..core.rules.failures import FetchFailure
from ..core.rules.headers import Headers, by_name, joined_cookies
from ..settings import Config
from .blocking import Blocking
from .core import Core, stated_size
from .decisions import RobotsRefused
from .download import Transport

MOST_IN_FLIGHT = 8
RETRY_TIMES = 2
LARGEST_ERROR_BODY, LONGEST_ERROR_SECONDS = 1_000_000, 2.0
RETRY_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 522, 524})  # These are Scrapy's defaults.


class AnyResponse(Protocol):
    status_code: int

    @property
    def headers(self) -> Mapping[str, str]: ...


Response = TypeVar("Response", bound=AnyResponse)

# Each request's latest state, for get_directives. As an attribute it would be pickled too.
request_states: WeakKeyDictionary[Any, RequestState] = WeakKeyDictionary()


class Call(Transport, Protocol, Generic[Response]):
    """One request, in its own library's terms."""

    request: Any
    url: str
    method: str
    agent: str

    @property
    def is_stream(self) -> bool:
        """A body that is a stream cannot be sent twice."""

    def error_for(self, refused: RobotsRefused) -> RobotsRefused:
        """The error for a refusal, of a class that the library's own handlers catch too."""

    def is_sites_failure(self, error: Exception) -> bool:
        """Whether it is a network error for which no proxy, pool or certificate is to blame."""

    async def send(
        self, more_headers: Mapping[str, str], exchange: "Exchange[Any]"
    ) -> Response: ...

    def has_notable_header(self, response: Response) -> bool: ...

    async def is_block_page(self, response: Response, test: Callable[[object], bool]) -> bool:
        """Put a response to `test`, with its body. A block page is given the status 503."""

    async def read(self, response: Response, body: "ErrorBody") -> None:
        """Keep as much as `body` takes, and free the connection."""

    def cookies_of(self, response: Response) -> CookieJar:
        """The cookies that a response has set. Call `read` first."""

    def preload(self, response: Response) -> None:
        """Read the body now, while the request can still be sent again if that breaks off."""

    def measure(self, response: Response, received: Callable[[int], None]) -> None:
        """Tell `received` the body's size, now or in parts as the program reads it."""


class BlockingClient(Protocol):
    """What a protected session needs of a RobotsClient."""

    user_agent: str
    config: Config

    def __hash__(self) -> int: ...

    @property
    def core(self) -> Core: ...

    @property
    def runtime(self) -> Blocking: ...


class ErrorBody(bytearray):
    """The body of a failed response, up to a limit. The caller gets it if its retry is refused."""

    def __init__(self) -> None:
        self.is_whole = True
        self._deadline = time.monotonic() + LONGEST_ERROR_SECONDS

    def takes_more_after(self, chunk: bytes) -> bool:
        self.extend(chunk)
        self.is_whole = len(self) < LARGEST_ERROR_BODY and time.monotonic() < self._deadline
        return self.is_whole


class _TooEarly(Exception):
    """The request has not left, and needs another turn."""


class Exchange(Generic[Response]):
    """A turn ends once `run` has the answer, so a stream that is left open holds up nothing."""

    state: RequestState

    def __init__(self, core: Core, call: Call[Response]) -> None:
        self._core, self._call = core, call
        self._retries, self._has_begun = 0, False
        self._must_report = False  # The core has yet to hear how the latest try went.
        self._failed: Failed | None = None
        self._cookies: list[str] = []  # A site may refuse until it gets the cookie that it has set.
        self._is_ignored = bool(core.config.ignore_hosts) and core.config.ignores(call.site)

    async def run(self) -> Response:
        """Send the request.

        An adapter or a body may make a request of its own meanwhile. That one borrows the turn.
        """
        core, caller = self._core, self._core.runtime.caller()
        outer, core.exchanges[caller] = core.exchanges.get(caller), self
        lends_turn = outer and outer._has_turn
        if outer and lends_turn:
            core.end(outer.state)
        try:
            return await self._try_until_done()
        except BaseException:
            if hasattr(self, "state"):  # A signal's exception may come between any two steps.
                core.end(self.state)
            raise
        finally:
            del core.exchanges[caller]
            if outer:
                core.exchanges[caller] = outer
            if outer and lends_turn:
                await outer._take_turn()

    @property
    def _has_turn(self) -> bool:
        return self._has_begun and self.state.in_flight

    async def _try_until_done(self) -> Response:
        core, call, last = self._core, self._call, None
        while True:
            try:
                if self._is_ignored:  # The terms may exclude even a host that is not checked.
                    await core.enter_turn(call.url, call.agent)
                    return await self._send()
                await self._take_turn()
            except RobotsRefused as refused:
                if last is None:
                    raise call.error_for(refused) from None
                return last
            try:
                response = await self._send()
                status = response.status_code
                is_notable = status in NOTABLE_STATUSES or call.has_notable_header(response)
                headers = by_name(response.headers.items()) if is_notable else {}
                is_block_page = core.config.is_refusal is not None and await call.is_block_page(
                    response, core.replies.is_block_page
                )
                self.answered(status, headers, is_block_page)
                has_failed = self._failed is not None or status in RETRY_STATUSES
                if not (has_failed and self._may_be_resent()):
                    call.preload(response)
                    if self.state.origin.budget:
                        self._count_bytes(response)
                    return response
                await call.read(response, body := ErrorBody())
                self.state.received(len(body))
                call.cookies_of(response).add_cookie_header(probe := Request(call.url))
                self._cookies += probe.unredirected_hdrs.values()
                last = response if body.is_whole else None
            except _TooEarly:
                self.state.not_sent_after_all()
                continue
            except Exception as error:
                if not call.is_sites_failure(error):
                    raise
                last = None
                self.failed(error)
                if not self._may_be_resent():
                    raise
            finally:
                core.end(self.state)
            self._retries += not self._has_free_try

    def _count_bytes(self, response: Response) -> None:
        if self._call.method == "HEAD":
            return
        if size := stated_size(response.status_code, response.headers):
            self.state.received(size)
        else:
            self._call.measure(response, self.state.received)

    async def _take_turn(self) -> None:
        call = self._call
        state = self._core.new_state(call.site, call.agent, call.url)
        if self._has_begun:  # A retry spends no budget.
            state = replace(state, history=self.state.history, counted_at=-math.inf)
        self.state = state
        await self._core.take_turn(state, call, MOST_IN_FLIGHT)
        request_states[call.request], self._failed = state, None
        self._has_begun = self._must_report = True

    def _send(self) -> Awaitable[Response]:
        call, more = self._call, self.signature()
        if self._cookies:
            more = {
                **more,
                "Cookie": joined_cookies(call.headers.get("Cookie", ""), *self._cookies),
            }
        return call.send(more, self)

    def signature(self) -> Mapping[str, str]:
        call, signer = self._call, self._core.downloader.signer
        return signer.headers_for(call.url, call.headers) if signer else {}

    @property
    def may_wait_in_a_pool(self) -> bool:
        return len(self._core.exchanges) > 1 and not self._is_ignored

    def check_before_writing(self) -> None:
        """A pause may have begun while the request waited for a connection."""
        if self.state.is_paused_or_closed(self._core.runtime.now()):
            raise _TooEarly

    # urllib3's own retries call these three methods for each try.

    def answered(self, status: int, headers: Headers, is_block_page: bool = False) -> None:
        if self._must_report:
            self._must_report, replies = False, self._core.replies
            self._failed = replies.answered(self.state, status, headers, self._sent, is_block_page)

    def failed(self, error: BaseException) -> None:
        """A body that breaks off comes after its answer, and so says nothing about its host."""
        if self._must_report:
            self._must_report, failure = False, FetchFailure.from_error(error)
            self._failed = self._core.replies.failed(self.state, self._sent(), failure)

    async def take_another_turn(self) -> None:
        if not self._is_ignored:
            self._core.end(self.state)
            self._retries += 1
            await self._take_turn()

    def _sent(self) -> Sent:
        allowed = 0 if self._call.is_stream else RETRY_TIMES
        return Sent(self._call.method, self._retries, allowed, is_proxied=bool(self._call.proxy))

    @property
    def _has_free_try(self) -> bool:
        return self._failed is not None and self._failed.retry is Retry.FREE

    def _may_be_resent(self) -> bool:
        failed, call = self._failed, self._call
        if failed and (failed.failure.retry_after or 0) > self._core.config.max_pause:
            return False
        had_no_effect = failed is not None and failed.failure.had_no_effect
        may_repeat = not call.is_stream and (call.method in IDEMPOTENT_METHODS or had_no_effect)
        return self._has_free_try or (may_repeat and self._retries < RETRY_TIMES)
