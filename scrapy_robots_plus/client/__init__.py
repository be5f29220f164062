"""robots.txt for programs without Scrapy, on the same engine as a crawl."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from threading import Lock, get_ident
from typing import Any

from ..politeness.answers import Wait
from ..politeness.engine import Politeness
from ..politeness.failures import FetchFailure
from ..politeness.fetching import Attempt, Outcome
from ..politeness.lookup import Lookup
from ..politeness.outages import Outage
from ..politeness.patience import for_a_lone_request, for_a_verdict
from ..politeness.replies import Replies
from ..politeness.rules import Denial, Rules
from ..politeness.sharing import Sharing
from ..politeness.state import Visit
from ..politeness.waiting import Waiter, wait_until_allowed
from ..robotstxt import RobotsTxt
from ..settings import PREFIX, Config
from ..stores import open_stores
from ..urls import Site, is_dns_name, require_site, resolves
from .blocking import Blocking, BlockingCalls
from .decisions import Decision, RobotsRefused, RobotsUnreachable, explain
from .download import Downloader

DEFAULT_USER_AGENT = "RobotsPlus"


class RobotsClient:
    """Fetches each site's robots.txt once and answers from it. Threads may share one client.

    `options` are the ROBOTS_PLUS_* settings in lower case, such as `store="sqlite:///robots.db"`.
    Only `turn` waits for a site. To the rest, a failing one is unreachable until its retry is due.
    """

    def __init__(
        self,
        user_agent: str = DEFAULT_USER_AGENT,
        *,
        headers: Mapping[str, str] | None = None,
        verify: bool = True,
        settings: Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> None:
        settings = settings or {}
        named = {PREFIX + name.upper(): value for name, value in options.items()}
        self.user_agent = user_agent
        self.config = Config.from_settings({**settings, **named})
        self._downloader = Downloader(self.config, headers or {}, verify)
        self._stores = stores = open_stores(self.config, settings)
        self._blocking = blocking = Blocking()
        calls = {store: BlockingCalls(store, blocking) for store in stores}
        self._politeness = Politeness(self.config, blocking.wake)
        self._sharing = Sharing(self._politeness, calls[stores.files], calls[stores.pace], blocking)
        self._replies = Replies(self._sharing)
        self._resolved_name: str | None = None
        self._turn_holders: dict[Visit, int] = {}  # the threads that are inside `turn`

    def __enter__(self) -> "RobotsClient":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for store in self._stores:
            store.close()

    def fetch(self, url: str) -> RobotsTxt:
        """The robots.txt that governs `url`: an empty one if the site has none."""
        site = require_site(url)
        rules = self.rules(site, self.user_agent)
        if isinstance(rules, Outage):
            raise RobotsUnreachable(rules.describe(site))
        return rules.robots

    def can_crawl(self, url: str, user_agent: str | None = None) -> bool:
        return self.check(url, user_agent).allowed

    def check(self, url: str, user_agent: str | None = None) -> Decision:
        site, agent = require_site(url), user_agent or self.user_agent
        rules = None if self.config.ignores(site) else self.rules(site, agent)
        return explain(url, agent, rules, self.config)

    @contextmanager
    def turn(self, url: str, user_agent: str | None = None) -> Iterator[Decision]:
        """Wait for the site's turn, and hold it while the block requests `url`."""
        site, agent = require_site(url), user_agent or self.user_agent
        if self.config.ignores(site):
            yield self.check(url, agent)
            return
        with self._visit(site, agent, url) as visit:
            denial = self._blocking.run(self._take_turn(visit))
            decision = explain(url, agent, visit.origin.outage or visit.rules, self.config)
            if denial:
                raise RobotsRefused(decision._replace(allowed=False, **denial._asdict()))
            yield decision

    def rules(self, site: Site, user_agent: str) -> Rules | Outage:
        with self._visit(site, user_agent, site.robots_url, is_patient=False) as visit:
            return self._blocking.run(self._get_rules(visit))

    @contextmanager
    def _visit(self, site: Site, agent: str, url: str, is_patient: bool = True) -> Iterator[Visit]:
        if not (isinstance(agent, str) and agent.isprintable()):
            raise ValueError(f"not a valid User-Agent: {agent!r}")
        with self._blocking.lock:
            visit = self._politeness.visit(site, agent, url, is_patient=is_patient)
        try:
            yield visit
        finally:
            with self._blocking.lock:
                self._turn_holders.pop(visit, None)
                self._sharing.end(visit)

    async def _get_rules(self, visit: Visit) -> Rules | Outage:
        await wait_until_allowed(self._sharing, visit, _InThread(self, visit), needs_turn=False)
        found = visit.origin.outage or visit.rules
        assert found
        return found

    async def _take_turn(self, visit: Visit) -> Denial | None:
        turn = visit.origin.host.turn
        if turn and self._turn_holders.get(turn) == get_ident():
            raise RuntimeError(f"this thread already has the turn for {visit.origin.host.name}")
        await self._sharing.read(visit.origin.host)
        waiter = _InThread(self, visit)
        while answer := await wait_until_allowed(self._sharing, visit, waiter, needs_turn=True):
            if isinstance(answer, Denial):
                return answer
            self._politeness.give_up([visit])
        self._politeness.started(visit, self._blocking.now())
        self._turn_holders[visit] = get_ident()
        return None

    def _download(self, visit: Visit, attempt: Attempt, timeout: float) -> Outcome:
        site, outcome = visit.origin.site, self._downloader.fetch(attempt, visit.agent, timeout)
        if isinstance(outcome, FetchFailure) and outcome.unresolved and self._resolved_name:
            return outcome._replace(resolver_works=resolves(self._resolved_name))
        if outcome.status and is_dns_name(site.host):
            self._resolved_name = site.host
        return outcome

    async def _look_up(self, visit: Visit) -> None:
        async def fetch(new_attempt: Callable[[], Attempt], timeout: float) -> Outcome:
            attempt = new_attempt()
            own = Visit(visit.origin, visit.agent, attempt.url, is_exempt=True)
            try:
                if not attempt.is_for_robots_txt and (denial := await self._take_turn(own)):
                    return FetchFailure(denial.detail, was_put_off=True)
                return self._blocking.unlocked(partial(self._download, visit, attempt, timeout))
            finally:
                self._turn_holders.pop(own, None)
                self._sharing.end(own)

        self._politeness.lookup_began(visit.origin, self._blocking.now())
        try:
            await Lookup(self._sharing, visit, fetch).run()
        finally:
            self._politeness.lookup_ended(visit.origin)


class _InThread(Waiter):
    def __init__(self, client: RobotsClient, visit: Visit) -> None:
        self._client, self._visit = client, visit

    async def sleep(self, wait: Wait) -> None:
        self._client._blocking.wait(wait.until)
        await self._client._sharing.read(self._visit.origin.host)

    async def look_up(self) -> None:
        await self._client._look_up(self._visit)

    def gives_up_at(self, wait: Wait, now: float) -> float:
        if self._visit.is_patient:
            return for_a_lone_request(self._client._replies, self._visit, wait, now)
        return for_a_verdict(self._visit, wait, now)


def fetch(url: str, user_agent: str = DEFAULT_USER_AGENT) -> RobotsTxt:
    """Download the robots.txt that governs `url`. Raises RobotsUnreachable if that fails."""
    with RobotsClient(user_agent) as client:
        return client.fetch(url)


def can_crawl(url: str, user_agent: str) -> bool:
    """Whether robots.txt allows `url`. All calls share one client, and so its cache."""
    with _shared_client_lock:
        client = _shared_client()
    return client.can_crawl(url, user_agent)


_shared_client = cache(RobotsClient)
_shared_client_lock = Lock()
