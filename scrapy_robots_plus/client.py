"""robots.txt for programs without Scrapy, by the same policy as the middleware."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import cache
from threading import Lock, RLock
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from .config import PREFIX, Config
from .directives import Preference, robots_preferences
from .download import download
from .policy import Copy, Outage, Reason, Rules
from .robotstxt import RobotsTxt
from .stores import StoreError, open_store
from .urls import Site, require_site, without_credentials

logger = logging.getLogger(__name__)

DEFAULT_USER_AGENT = "RobotsPlus"

T = TypeVar("T")


class RobotsUnreachable(OSError):
    """A site's robots.txt could not be had, so nothing on the site may be crawled."""


class Decision(NamedTuple):
    """Whether a URL may be crawled, and why. `reason` is None if it may."""

    url: str
    allowed: bool
    reason: Reason | None
    detail: str
    status: int | None = None
    group: str | None = None
    rule: str | None = None
    line: int | None = None
    delay: float | None = None
    preferences: tuple[Preference, ...] = ()

    def __bool__(self) -> bool:
        return self.allowed


class RobotsClient:
    """Fetches each site's robots.txt once and answers from it. Threads may share one client.

    `options` are the ROBOTS_PLUS_* settings in lower case, such as `store="sqlite:///robots.db"`.
    It never sleeps: a failing site is unreachable until a call comes after its retry is due.
    """

    def __init__(
        self,
        user_agent: str = DEFAULT_USER_AGENT,
        *,
        settings: Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> None:
        settings = settings or {}
        named = {PREFIX + name.upper(): value for name, value in options.items()}
        self.user_agent = user_agent
        self.config = Config.from_settings({**settings, **named})
        self._cache = self.config.new_cache()
        self._store = open_store(self.config, settings)
        self._store_failed = False
        self._lock = Lock()
        self._site_locks: WeakValueDictionary[Site, RLock] = WeakValueDictionary()

    def __enter__(self) -> "RobotsClient":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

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
        return decide(url, agent, rules, self.config)

    def rules(self, site: Site, user_agent: str) -> Rules | Outage:
        if not (isinstance(user_agent, str) and user_agent.isprintable()):
            raise ValueError(f"not a valid User-Agent: {user_agent!r}")
        with self._lock:
            site_lock = self._site_locks.setdefault(site, RLock())
        with site_lock:
            return self._known(site.origin) or self._look_up(site, user_agent)

    def _known(self, origin: str) -> Rules | Outage | None:
        with self._lock:
            now = time.time()
            outage = self._cache.outage(origin, now)
            return outage if outage and now < outage.retry_at else self._cache.current(origin, now)

    def _look_up(self, site: Site, user_agent: str) -> Rules | Outage:
        stored = self._use_store(self._store.load, site.origin)
        with self._lock:
            now = time.time()
            copy = self._cache.newest_copy(site.origin, stored)
            if copy and now < self._cache.good_until(site.origin, copy, now):
                return self._cache.adopt(site.origin, copy, now)
        outcome = download(site, copy, user_agent, self.config)
        if isinstance(outcome, Copy):
            self._use_store(self._store.save, site.origin, outcome, self._cache.seconds_kept())
        with self._lock:
            return self._cache.settle(site.origin, outcome, copy, time.time())

    def _use_store(self, call: Callable[..., T], *args: Any) -> T | None:
        try:
            return call(*args)
        except StoreError as error:
            if not self._store_failed:
                logger.warning("Cannot use %s: %s. Going on from memory.", self._store.name, error)
            self._store_failed = True
            return None


def decide(url: str, agent: str, rules: Rules | Outage | None, config: Config) -> Decision:
    """What a crawl would do with `url`. `rules` is None for a host that is not checked."""
    url = without_credentials(url)
    if rules is None:
        return Decision(url, True, None, "the host is in ROBOTS_PLUS_IGNORE_HOSTS")
    if isinstance(rules, Outage):
        return Decision(url, False, "unreachable", rules.describe(require_site(url)))
    status, denial = rules.copy.status, rules.denial(url, agent, config.purposes)
    if status >= 400:
        detail = f"robots.txt answered {rules.copy.answer}, so everything is allowed"
        reason, detail = (denial.reason, denial.detail) if denial else (None, detail)
        return Decision(url, not denial, reason, detail, status)
    verdict = rules.robots.explain(url, agent)
    decided_by = denial or verdict
    return Decision(
        url=url,
        allowed=not denial,
        reason=denial.reason if denial else None,
        detail=denial.detail if denial else str(verdict),
        status=status,
        group=verdict.group,
        rule=decided_by.rule,
        line=decided_by.line,
        delay=rules.delay_seconds(agent) or None,
        preferences=tuple(robots_preferences(rules.robots, url, agent)),
    )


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
