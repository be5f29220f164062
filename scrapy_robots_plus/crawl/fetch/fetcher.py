"""Makes one attempt at a robots.txt through Scrapy's engine."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest, NotSupported, StopDownload
from scrapy.http import JsonResponse, Response, TextResponse
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from ...core.fetch import make_attempt
from ...core.origin import Origin
from ...core.rules.bodies import Reply
from ...core.rules.failures import ErrorSnapshot, FetchFailure
from ...core.rules.fetching import Attempt, HealthCheck, Outcome
from ...core.rules.outages import LEAST_ATTEMPTS
from ...robotstxt.text import printable
from ...settings import Config
from ...urls import site_of
from ..common.httpcache import HttpCache
from ..common.messages import HOP, reply_of
from ..common.wakeups import Closing, Wakeups
from ..compat import hooks, patches
from ..interfaces import FetchPreparer
from .requests import FetchRequests, Hop, PutOff, has_login, hop_of
from .resolver import Resolver
from .servers import Servers

logger = logging.getLogger(__name__)

# A middleware may resend a fetch. One without a login can get nowhere by that.
MOST_SENDS, MOST_ANONYMOUS_SENDS = 20, 3
# Scrapy takes any OSError for the network's, but these can only be a middleware's own.
_FILE_ERRORS = FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError


class Fetcher:
    def __init__(
        self, crawler: Crawler, config: Config, wakeups: Wakeups, prepare: FetchPreparer
    ) -> None:
        self.resolver, self.servers = Resolver(wakeups), Servers(crawler, wakeups)
        self._crawler, self._config, self._wakeups = crawler, config, wakeups
        self._stats, self._is_replay = hooks.stats_of(crawler), HttpCache.of(crawler).is_offline
        self.requests = FetchRequests(crawler, config, prepare)
        self._transfers: set[Deferred[Response]] = set()
        self._unwatch: Callable[[], None] = lambda: None
        self._logged_errors: set[type] = set()
        self._admitted = 0  # This many of our requests have passed the middlewares.

    async def fetch(
        self, origin: Origin, waiting: Request, attempt: Attempt, timeout: float
    ) -> Outcome:
        if self._wakeups.closing:
            raise Closing
        if self._is_replay and (attempt.earlier or not attempt.is_for_robots_txt):
            return FetchFailure("HTTPCACHE_IGNORE_MISSING", is_users_no=True)
        seconds_left, status = timeout, None

        async def send() -> Reply | FetchFailure:
            nonlocal seconds_left, status
            request, hop = self.requests.build(origin, attempt, waiting, seconds_left)
            try:
                reply = await self._reply_to(request, hop, isinstance(attempt, HealthCheck))
            except Exception as error:
                status = None
                return await self._failure_from(error, origin, attempt, hop)
            if not attempt.has_left_the_site:
                self.resolver.answered(request, origin.site.host)
                attempt.had_login |= has_login(request)
            seconds_left, status = max(seconds_left - (hop.seconds or 0), 0.1), reply.status
            return reply

        self._count(attempt, "request_count")
        outcome = await make_attempt(origin, attempt, send, self._wakeups)
        if status:
            self._count(attempt, "response_count")
            self._count(attempt, f"response_status_count/{status}")
        return outcome

    def _count(self, attempt: Attempt, name: str) -> None:
        if attempt.is_for_robots_txt:
            self._stats.inc_value(f"robotstxt/{name}")

    async def _failure_from(
        self, error: Exception, origin: Origin, attempt: Attempt, hop: Hop
    ) -> FetchFailure:
        """Tell whose fault an error is: the site's, the network's or a middleware's."""
        if self._wakeups.closing:
            raise Closing from None
        failure = FetchFailure.from_error(error)
        if type(error) is TimeoutError:  # Our own timer was ahead of the download handler's.
            failure = failure._replace(error=ErrorSnapshot.of(hooks.TIMEOUT_ERROR()))
        if isinstance(error, PutOff):
            is_paused = self._wakeups.now() < origin.host.gate.pauses.of_host.until
            if attempt.is_for_robots_txt and (origin.closure or is_paused):
                raise error  # The site has not failed. It is asked again after that time.
            return failure._replace(was_put_off=True)
        if not isinstance(error, IgnoreRequest):
            self._count(attempt, f"exception_count/{type(error)}")
        is_sites_own_name = not (hop.via_proxy or attempt.has_left_the_site)
        if isinstance(error, hooks.NAME_ERRORS) and is_sites_own_name:
            return failure._replace(unresolved=True, resolver_works=await self.resolver.works())
        if isinstance(error, NotSupported):  # The crawl has no handler for this scheme.
            return failure._replace(is_users_no=True)
        may_be_passing = isinstance(error, (*hooks.NETWORK_ERRORS, CloseSpider))
        may_be_passing &= not isinstance(error, _FILE_ERRORS)
        if hop.passed_middlewares or may_be_passing or self._wakeups.stops_at:
            return failure
        if not isinstance(error, IgnoreRequest):
            self._log_own_error(error, hop)
        return failure._replace(is_users_no=True)

    def _log_own_error(self, error: Exception, hop: Hop) -> None:
        if type(error) not in self._logged_errors:
            self._logged_errors.add(type(error))
            logger.error(
                "A downloader middleware failed on the request for %s, so that site's requests are "
                "denied. Have it skip requests with meta[%r]. If it needs a meta key of the "
                "page's, add that key to ROBOTS_PLUS_COPY_META.",
                printable(hop.url),
                HOP,
                exc_info=error,
            )

    def note_admitted(self, request: Request) -> None:
        hop, self._admitted = hop_of(request), self._admitted + 1
        hop.passed_middlewares, hop.via_proxy = True, bool(request.meta.get("proxy"))
        if self._wakeups.closing or hop.is_abandoned:
            raise Closing

    async def transfer(self, send: hooks.Send, request: Request) -> Response:
        """Send a request of ours, in a way that can be cut short by size, time or `cancel`."""
        hop = hop_of(request)
        self.note_admitted(request)
        hop.sends += 1
        if hop.sends > (MOST_ANONYMOUS_SENDS if hop.is_anonymous else MOST_SENDS):
            raise IgnoreRequest("a downloader middleware keeps sending it again")
        self.requests.finish(request)
        hop.reply = hop.error = None  # A middleware may be sending this request a second time.
        # The patch slows every signal, so it is in place only during our transfers.
        if not self._transfers:
            self._unwatch = patches.around_signals(self._crawler, self._send_signal)
        started_at = time.monotonic()
        # Wait on a Deferred of our own, since a handler may ignore timeouts and cancelling.
        done: Deferred[Response] = Deferred()
        self._transfers.add(done)
        timeout = TimeoutError(f"no answer within {hop.timeout:.3g} s")
        timer = self._wakeups.call_later(hop.timeout, partial(_end, done, timeout))
        transfer = deferred_from_coro(send(request)).addBoth(partial(_end, done))
        try:
            response = await maybe_deferred_to_future(done)
        except Exception as error:
            hop.error = error
            raise
        finally:
            timer.cancel()
            transfer.cancel()
            hop.seconds = time.monotonic() - started_at
            self._transfers.remove(done)
            if not self._transfers:
                self._unwatch()
        if "download_stopped" in response.flags:
            if response.status < 300 and hop.bytes_received <= self._config.max_size:
                raise ValueError("its download handler stopped it")
            # A connection that was stopped on its last chunk is in the pool while it closes. Let it
            # go.
            await self._wakeups.sleep(seconds=0.05)
        # Decompress here, because Scrapy's middleware would give all of the body or none.
        hop.reply = reply_of(response, self._config.max_size)
        self.requests.answered(request, hop.reply)
        # JsonValidationMiddleware would drop a robots.txt that is labelled as JSON.
        if isinstance(response, JsonResponse):
            response = response.replace(cls=TextResponse)
        if response.headers.pop("Content-Encoding", None):
            return response.replace(body=hop.reply.body)
        return response

    def cancel(self) -> None:
        for done in list(self._transfers):
            _end(done, Closing())

    async def _download(self, request: Request, hop: Hop, is_a_check: bool) -> Response:
        """A middleware may throttle requests, so a fetch waits while others get through.

        A check of health holds up its site's pages, and so does not.
        """
        download = hooks.engine_of(self._crawler).download_async(request)
        deferred_from_coro(download).addBoth(self._downloaded, request, hop)
        config = self._config
        seconds = max(config.fetch_timeout, 0 if is_a_check else config.download_timeout)
        while (response := hop.result) is None:
            admitted_before = self._admitted
            await self._wakeups.sleep(seconds, request)
            is_held = hop.result is None and not hop.passed_middlewares
            if is_held and (is_a_check or self._admitted == admitted_before):
                hop.is_abandoned = True
                raise (PutOff if is_a_check else TimeoutError)(
                    "a downloader middleware held it past DOWNLOAD_TIMEOUT. If it waits for a "
                    "request to the same site, give that one dont_obey_robotstxt"
                )
        hop.result = None  # Break the reference cycle, so that the response is freed at once.
        if isinstance(response, Failure):
            hooks.close_if_asked(hooks.engine_of(self._crawler), response.value)
            response.raiseException()
        return response

    async def _reply_to(self, request: Request, hop: Hop, is_a_check: bool) -> Reply:
        try:
            response = await self._download(request, hop, is_a_check)
        except Exception:
            if hop.reply is None or self._wakeups.closing:
                raise
            # The file arrived whole, and then a middleware dropped it or failed on it.
            return hop.reply
        # A middleware may have answered in the site's place, or changed the answer.
        reply = reply_of(response, self._config.max_size)
        if _may_be_a_placeholder(response.url, reply, hop):
            if hop.error:
                raise hop.error
            if hop.reply and _is_a_failure(hop.reply):
                return hop.reply
        return reply._replace(truncated=reply.truncated or bool(hop.reply and hop.reply.truncated))

    def _downloaded(self, result: Response | Failure, request: Request, hop: Hop) -> None:
        hop.result = result
        self._wakeups.wake(request)

    def _send_signal(self, send: Callable[..., Any], signal: object, **arguments: Any) -> Any:
        """Only our own limit on its size may stop a request of ours."""
        results = send(signal, **arguments)
        may_stop = signal is signals.bytes_received or signal is signals.headers_received
        if not (may_stop and HOP in arguments["request"].meta):
            return results
        hop = hop_of(arguments["request"])
        hop.bytes_received += len(arguments.get("data", b""))
        if hop.bytes_received <= self._config.max_size:
            return []
        stop = Failure(StopDownload(fail=False))  # type: ignore[no-untyped-call]
        return [(self._send_signal, stop)]


def _may_be_a_placeholder(url: str, reply: Reply, hop: Hop) -> bool:
    """Some middlewares put a page in place of each failure, and others fetch the file another way.

    So an answer without rules counts only once the site has had its usual tries, and an empty
    page never does.
    """
    is_empty = reply.status < 300 and not (reply.body and site_of(url))
    is_without_rules = b"user-agent" not in reply.body.lower()
    has_had_its_tries = hop.is_refresh or hop.earlier_failures + 1 >= LEAST_ATTEMPTS
    is_in_doubt = is_without_rules and not has_had_its_tries
    return is_empty or (is_in_doubt and not _is_a_failure(reply))


def _is_a_failure(reply: Reply) -> bool:
    return FetchFailure.from_answer("", reply.status, reply.headers, time.time()).is_files_failure


def _end(done: Deferred[Response], result: Response | Failure | Exception) -> None:
    if not done.called:
        done.errback(result) if isinstance(result, (Failure, Exception)) else done.callback(result)
