"""Follows the time of suspended hosts, and asks for their robots.txt again as a test of health.

Such a fetch goes past caches and without a login. Its answer never replaces the rules.
"""

from functools import partial

from scrapy import Request

from ...core.health.checks import CheckResult
from ...core.host import Host
from ...core.origin import Origin
from ...core.replies import Replies
from ...core.rules.failures import REJECTIONS, FetchFailure
from ...core.rules.fetching import HealthCheck, Outcome
from ...core.sharing import Sharing
from ..common.wakeups import Wakeups
from ..fetch.fetcher import Fetcher
from ..fetch.requests import has_login
from .backlog import Backlog


class HealthChecks:
    def __init__(
        self,
        sharing: Sharing,
        replies: Replies,
        wakeups: Wakeups,
        backlog: Backlog,
        fetcher: Fetcher,
    ) -> None:
        self._sharing, self._sites, self._replies = sharing, sharing.sites, replies
        self._wakeups, self._backlog, self._fetcher = wakeups, backlog, fetcher

    def review(self) -> None:
        for host in list(self._sites.suspended):
            origin, request = self._one_waiting_for(host)
            can_check = origin is not None and request is not None and self._can_check(origin)
            if self._replies.review(host, can_check) and origin and request:
                self.start(origin, request)

    def start(self, origin: Origin, page: Request) -> None:
        """Start a check that takes the route of `page`, unless one is under way."""
        health = origin.host.health
        if health and not health.checks.is_running and self._can_check(origin):
            self._replies.check_began(origin.host)
            self._wakeups.spawn(partial(self._run, origin, page))

    async def test_network(self, request: Request) -> None:
        """Ask a site that answered earlier, through the proxy of a request whose site is silent."""
        origin = self._sites.network.last_to_answer
        if origin is None or origin.outage or origin.host.outage:
            return
        if origin.delay and self._one_waiting_for(origin.host)[0]:
            return  # The site's next page tests the network, and a check would take its turn.
        if not (origin.host.gate.pauses.of_host.length or origin.closure):
            await self._ask(origin, request, self._sites.config.fetch_timeout)

    def _one_waiting_for(self, host: Host) -> tuple[Origin | None, Request | None]:
        if state := host.gate.line.first or host.gate.alone:
            return state.origin, state.request()
        for queue in self._backlog.hosts.get(host, ()):
            if head := self._backlog.queues[queue]:
                return head.origin, next(iter(queue.examples()), None)
        return None, None

    def _can_check(self, origin: Origin) -> bool:
        """False if a check would show nothing, as when robots.txt is unread or fails by itself."""
        rules = origin.rules()
        is_done_without = rules is not None and rules.is_done_without
        is_withheld = rules is not None and rules.file.withheld_since is not None
        is_put_off = self._wakeups.now() < origin.no_fetch_until and not is_withheld
        return not (is_done_without or is_put_off or origin.closure)

    async def _run(self, origin: Origin, page: Request) -> None:
        outcome = await self._ask(origin, page, origin.fetch_timeout)
        has_answered = outcome.status is not None
        self._replies.check_ended(origin.host, _result_of(outcome, origin, page), has_answered)

    async def _ask(self, origin: Origin, page: Request, timeout: float) -> Outcome:
        started_at = self._wakeups.now()
        outcome = await self._fetcher.fetch(origin, page, HealthCheck(origin.site), timeout)
        if isinstance(outcome, FetchFailure):
            self._sharing.pause_if_named(outcome)
        if outcome.status is not None:
            origin.answered(started_at)
        return outcome


def _result_of(outcome: Outcome, origin: Origin, page: Request) -> CheckResult:
    if not isinstance(outcome, FetchFailure) or outcome.was_put_off or outcome.is_users_no:
        return CheckResult.SERVED
    if outcome.status is None or (outcome.status >= 500 and not outcome.is_challenge):
        return CheckResult.FAILED
    # `had_login` is None if this run has not fetched robots.txt. Then go by the page's headers.
    had_login = has_login(page) if origin.had_login is None else origin.had_login
    if had_login and not origin.is_public and outcome.status not in REJECTIONS:
        return CheckResult.SERVED  # The site may refuse whatever comes without the login.
    if outcome.is_pages_failure:
        return CheckResult.FAILED
    rules = origin.rules()
    # A run that begins during a ban has never seen another answer, but the run before it did.
    had_other_answer = origin.host.has_failed_before or (rules and rules.file.status != 403)
    was_public = origin.is_public or had_other_answer
    return CheckResult.BANNED if outcome.status == 403 and was_public else CheckResult.SERVED
