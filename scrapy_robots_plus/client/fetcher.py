"""Makes one attempt at a file of rules for a client, and takes the turns that it needs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from ..core.fetch import make_attempt
from ..core.request import FetchState, RequestState, fetch_needs_turn
from ..core.rules.bodies import Reply
from ..core.rules.failures import FetchFailure
from ..core.rules.fetching import Attempt, Outcome
from ..core.sites import Sites
from ..features.budgets.schedule import closure
from ..urls import is_dns_name, require_site, resolves, without_query
from .blocks import is_in_block_for
from .decisions import RobotsRefused
from .download import Downloader, Timeout, Transport
from .runtime import Runtime


@dataclass
class Fetcher:
    sites: Sites
    runtime: Runtime
    downloader: Downloader
    take_turn: Callable[[RequestState, Transport], Awaitable[None]]
    end_turn: Callable[[RequestState], None]
    _resolved_name: str | None = None

    async def fetch(
        self,
        waiting: RequestState,
        transport: Transport,
        new_attempt: Callable[[], Attempt],
        timeout: float,
    ) -> Outcome:
        attempt, time_left, origin = new_attempt(), Timeout(timeout), waiting.origin

        async def send() -> Reply | FetchFailure:
            if excluded := self._exclusion(attempt):
                return FetchFailure(excluded)
            state = self._state_for(attempt, waiting)
            if state and await self._shares_turn_of_block(state):
                state = None
            try:
                if state:
                    await self.take_turn(state, transport)
                answer = await self.downloader.send(transport, attempt, waiting.agent, time_left)
            except RobotsRefused as refused:
                return FetchFailure(refused.decision.detail, was_put_off=True)
            finally:
                if state:
                    self.end_turn(state)
            return answer or FetchFailure(f"no answer within {timeout:g} s")

        outcome = await make_attempt(origin, attempt, send, self.runtime)
        if isinstance(outcome, FetchFailure):
            outcome = outcome._replace(route=route_of(transport, outcome))
        if isinstance(outcome, FetchFailure) and outcome.unresolved and self._resolved_name:
            works = await self.runtime.blocking(partial(resolves, self._resolved_name))
            return outcome._replace(resolver_works=works)
        if outcome.status and is_dns_name(origin.site.host):
            self._resolved_name = origin.site.host
        return outcome

    async def _shares_turn_of_block(self, state: RequestState) -> bool:
        """The caller's own block waits for this file, so it lends its turn, after one delay."""
        origin, host, now = state.origin, state.origin.host, self.runtime.now()
        is_paused_for_long = state.pause.until > now + origin.config.fetch_timeout
        is_held_up = is_paused_for_long or origin.delay > origin.longest_delay
        if is_held_up or not is_in_block_for(host):
            return False
        due_at = max(now + origin.delay, host.gate.free_at, state.pause.until)
        host.space(origin.delay, due_at)  # Other tasks of the block go later.
        await self.runtime.sleep(due_at - now)
        return True

    def _exclusion(self, attempt: Attempt) -> str | None:
        """Why the user's terms keep the attempt from its current URL, if they do."""
        terms = self.sites.config.terms_of(require_site(attempt.url))
        if terms.hours and attempt.has_left_the_site and (closed := closure(terms.hours, None)):
            return f"a redirect elsewhere, where {closed.detail}"
        if terms.excludes_fetch(attempt.url):
            return f"ROBOTS_PLUS_SITES excludes {without_query(attempt.url)}"
        return None

    def _state_for(self, attempt: Attempt, waiting: RequestState) -> RequestState | None:
        """A state for the attempt's next request, if that needs a turn."""
        url, now = attempt.url, self.runtime.now()
        origin = self.sites.origins.get(require_site(url)) if attempt.takes_a_turn else None
        # A caller that wants only the rules gets any site's robots.txt at once, even in a pause.
        is_read_at_once = url.endswith("/robots.txt") and not waiting.is_patient
        if origin is None or is_read_at_once or not fetch_needs_turn(origin, url, now):
            return None
        is_patient = waiting.is_patient or not attempt.is_for_robots_txt
        return FetchState(origin, waiting.agent, url, is_patient=is_patient)


def route_of(transport: Transport, failure: FetchFailure) -> object:
    """Two transports with an equal value would fail alike. None if any transport would."""
    if failure.status not in (None, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED):
        return None
    return transport.proxy, transport.trust if failure.is_bad_certificate else None
