"""Gives each download the state by which the core knows it, and takes that back."""

import math
from weakref import ref

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest

from ...core.pacing.answers import NotNow
from ...core.request import FetchState, RequestState, fetch_needs_turn
from ...core.rules.failures import ErrorSnapshot
from ...core.rules.outages import Outage
from ...core.rules.rules import Denial, exclusion
from ...core.sharing import Sharing
from ...urls import site_of, without_query
from ..common.history import HISTORY, load_history
from ..common.httpcache import HttpCache
from ..common.messages import Agents, bypass_of, request_states
from ..compat import hooks
from ..fetch.requests import PutOff, hop_of
from ..reports.denials import Denials
from .download import Download, Source
from .retries import Retries


class States:
    def __init__(self, crawler: Crawler, sharing: Sharing, retries: Retries) -> None:
        self._sharing, self._sites = sharing, sharing.sites
        self._config, self._retries = sharing.sites.config, retries
        self._cache = HttpCache.of(crawler)
        self.agents, self._denials = Agents.of(crawler), Denials.of(crawler)

    def begin(self, download: Download, agent: str, url: str) -> RequestState | None:
        """Give a download a new state. None if the request bypasses the rules."""
        request, dispatch, site = download.request, download.dispatch, site_of(url)
        if download.state:
            self.end(download)
        if site is None or bypass_of(request, site, self._config):
            self.refuse_if_excluded(download, url)
            return None
        history = None
        if stored := request.meta.get(HISTORY):
            history = load_history(stored, self._sharing.clock, self._sharing.began_on)
        origin = self._sites.origin(site)
        # No job can keep a request from outside, so it does not wait for the crawl's other work.
        health = origin.host.health if download.source is Source.OUTSIDE else None
        has_had_its_wait = health is not None and health.has_had_its_wait
        is_given_up = dispatch.is_given_up if dispatch else has_had_its_wait
        priority = history.priority if history else request.priority
        download.state = request_states[request] = RequestState(
            origin,
            agent,
            url,
            ref(request),
            priority=priority,
            history=history,
            probe=dispatch.probe if dispatch else None,
            is_from_queue=dispatch is not None,
            is_last_try=history is not None and self._retries.is_last_try(request),
            counted_at=-math.inf if download.is_counted else None,
            given_up=is_given_up and not origin.host.spares(priority),
        )
        return download.state

    def final(self, download: Download) -> RequestState | None:
        """A download's state after the last middleware, which may have changed its agent or URL."""
        request, state = download.request, download.state
        agent = self.agents.final(request)
        if download.source is Source.FETCH:
            return self._begin_fetch(download, agent)
        if state and not agent:
            self.agents.note_unnamed()
        if state and (state.agent, state.url) == (agent, request.url):
            return state
        if state:
            self.space_if_sent_elsewhere(state, request.url)
        return self.begin(download, agent, request.url)

    def space_if_sent_elsewhere(self, state: RequestState, url: str) -> None:
        """A middleware has given a page's request to another host, which may fetch it for us."""
        site = site_of(url) if state.delay else None
        if site and self._sites.host_of(site) is not state.origin.host:
            self._sharing.space(state.origin, state.delay)

    def end(self, download: Download) -> None:
        state, download.state = download.state, None
        download.is_counted |= state is not None and state.counted_at is not None
        if state and not state.has_started:  # A state that has started is ended by its transfer.
            self._sharing.end(state)

    def refuse_if_excluded(self, download: Download, url: str) -> None:
        """The user's `disallow` binds even a request that bypasses the rules, and a fetch."""
        if not (self._config.sites and (site := site_of(url))):
            return
        terms = self._config.terms_of(site)
        if download.source is Source.FETCH:
            if terms.excludes_fetch(url):
                raise IgnoreRequest(f"ROBOTS_PLUS_SITES excludes {without_query(url)}")
        elif denial := exclusion(terms, url):
            raise self._denials.deny(download.request, site, denial)

    def put_off_if_too_early(self, fetch: Request) -> None:
        """A pause may have begun, or the site's hours ended, while a fetch waited in its slot."""
        if (site := site_of(fetch.url)) is None:
            return
        closure = self._sites.origin(site).closure if self._config.terms_of(site).hours else None
        if closure and closure.covers_robots_txt:
            raise PutOff(closure.detail)
        # A middleware may have sent the fetch to some API, whose pause no lookup would wait for.
        host = self._sites.host_of(site) if site == site_of(hop_of(fetch).url) else None
        if host and self._sharing.clock.now() < host.gate.pauses.of_host.until:
            raise PutOff(NotNow.PAUSE.value)

    def deny(self, download: Download, state: RequestState, denial: Denial) -> Exception:
        """End a download's state, and return the error to raise."""
        self.end(download)
        if download.source is Source.FETCH:
            return PutOff(denial.detail)
        outage = state.origin.host.outage if denial.reason == "overloaded" else None
        if outage and outage.last and self._cache.gives_stale_copy(download.request, outage.last):
            return ConnectionError(denial.detail)  # The HTTP cache answers such an error.
        error = self._denials.deny(download.request, state.origin.site, denial, state)
        failure = state.origin.outage.last if state.origin.outage else None
        is_dead = failure is not None and failure.status is None and not failure.is_users_no
        if is_dead and self._config.interactive:
            return RuntimeError(str(error))  # The shell would take an IgnoreRequest for a success.
        outage = state.origin.outage if denial.reason == "unreachable" else outage
        download.network_error = _network_error_of(outage)
        return error

    def _begin_fetch(self, download: Download, agent: str) -> RequestState | None:
        """A state for a fetch, if it needs a turn."""
        request, download.state = download.request, None
        hop, site = hop_of(request), site_of(request.url)
        if not (site and hop.takes_a_turn):
            return None
        has_hours = self._config.terms_of(site).hours
        origin = self._sites.origin(site) if has_hours else self._sites.origins.get(site)
        if not (origin and fetch_needs_turn(origin, request.url, self._sharing.clock.now())):
            return None
        turn = origin.host.gate.turn
        if turn and turn.loads_others and turn.request() is hop.page:
            return None  # The page that has the turn waits for this file, so it shares its turn.
        download.state = request_states[request] = FetchState(
            origin, agent, request.url, ref(request)
        )
        return download.state


def _network_error_of(outage: Outage | None) -> ErrorSnapshot | None:
    error = outage.last.error if outage and outage.last else None
    # A middleware's own download may have ended a fetch with a denial that is such an error too.
    if error is None or issubclass(error.kind, IgnoreRequest):
        return None
    return error if issubclass(error.kind, hooks.NETWORK_ERRORS) else None
