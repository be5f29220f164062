"""Gets an origin's rules from memory, the store or the site, once however many processes ask."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Protocol

from ..robotstxt.text import printable
from ..urls import site_of
from .interfaces import Clock
from .lease import Lease
from .origin import SLOW_FACTOR, Origin
from .pacing.leases import LEASE
from .request import QueueHead, RequestState, fetch_needs_turn
from .rules.failures import WALL_STATUSES, FetchFailure
from .rules.fetching import (
    WITHHOLDING_STATUSES,
    AnonymousAttempt,
    Attempt,
    ExtraFileAttempt,
    FetchedFile,
    Outcome,
)
from .rules.outages import LATER_RETRY, LEAST_ATTEMPTS
from .rules.rules import NO_FILE, ExtraFile, Rules
from .sharing import Sharing
from .sites import Sites

logger = logging.getLogger(__name__)

SHORTEST_MAX_AGE = 300
REREAD_SECONDS = 1.0
LARGE_BYTES = 50_000
# Another run's file is revalidated if it was older than this when we started.
TRUSTED_BEFORE_START = 60.0
LONGEST_WITHHELD, LONGEST_MISSING = 86400.0, 600.0
LONGEST_FOR_A_BAN = 600.0  # An answer that a ban may have caused counts for this long.
LONGEST_BETWEEN_TRIES = 3600.0
LONGEST_KEPT = 30 * 86400  # RFC 9309 allows this, in section 2.3.1.4.


class HttpCache(Protocol):
    def load(self, attempt: Attempt) -> tuple[FetchedFile | None, bool]:
        """The cache's file for an attempt, and whether its policy would have it revalidated."""

    def save(self, url: str, file: FetchedFile) -> None: ...


@contextmanager
def ending_lookup(sites: Sites, origin: Origin, clock: Clock) -> Iterator[None]:
    """End a lookup. Any error counts as a failed fetch, so that no request hangs."""
    try:
        yield
    except Exception as error:
        logger.exception("Cannot get %s", origin.site.robots_url)
        origin.fetch_failed(FetchFailure.from_error(error), clock.now())
    finally:
        sites.lookup_ended(origin)


class Lookup:
    """One lookup of an origin's rules. `fetch` makes an attempt at the site, within a timeout."""

    def __init__(
        self,
        sharing: Sharing,
        state: RequestState,
        fetch: Callable[[Callable[[], Attempt], float], Awaitable[Outcome]],
        cache: HttpCache | None = None,
    ) -> None:
        self.fetched = False
        # The earlier rules, if the lookup found a different file.
        self.replaced: Rules | None = None
        self._sharing, self._sites = sharing, sharing.sites
        self._store, self._clock = sharing.files, sharing.clock
        self._config = sharing.sites.config
        self._origin, self._agent, self._key = state.origin, state.agent, state.origin.site.origin
        self._fetch, self._cache, self._is_patient = fetch, cache, state.is_patient
        self._cached, self._is_stale_in_cache = (
            cache.load(Attempt(self._origin.site)) if cache else (None, False)
        )
        self._last_served: FetchedFile | None = None  # The newest file with a 2xx status.

    async def run(self) -> Rules | None:
        """Tell the core what was found. Returns the rules if they are new to it."""
        rules = await self._robots_txt()
        current = self._origin.rules()
        policy = self._origin.policy
        if current and policy and (path := policy.extra_file(self._origin.terms)):
            await self._extra_file(current, path)
        return rules

    async def _extra_file(self, rules: Rules, path: str) -> None:
        origin, key = self._origin, self._key + path

        def allows(url: str) -> bool:
            return not rules.denial(url, self._agent, terms=origin.terms)

        def use(file: ExtraFile, valid_until: float = math.inf) -> None:
            origin.extra_file_found(rules, file, valid_until)

        attempt = partial(ExtraFileAttempt, origin.site, path, allows)
        in_store = await self._store.ask(self._key, lambda store: store.load(key))
        in_cache, _ = self._cache.load(attempt()) if self._cache else (None, False)
        stored = next(iter(self._newest_first(in_store, in_cache)), None)
        earlier = ExtraFile(stored.body, stored.status) if stored else origin.extra_file
        if earlier and stored and self._clock.now() < self._expires_at(stored):
            return use(earlier)
        if not allows(key):
            return use(ExtraFile(error="robots.txt forbids it"))
        if earlier and self._clock.now() < origin.next_extra_fetch_at:
            return use(earlier, origin.next_extra_fetch_at)
        outcome: Outcome = FetchFailure("a pause", was_put_off=True)
        suspension = QueueHead(origin, self._agent).suspension(now := self._clock.now())
        if suspension is None or now >= suspension.until:
            outcome = await self._fetch(attempt, origin.fetch_timeout)
            origin.extra_fetch_ended(isinstance(outcome, FetchFailure), self._clock.now())
        now = self._clock.now()
        if isinstance(outcome, FetchedFile):
            if outcome.truncated:
                logger.warning("%s is too large, so it states nothing.", printable(outcome.url))
            self._save(key, file := self._to_keep(outcome, stored))
            is_withheld = outcome.status in WITHHOLDING_STATUSES
            valid_until = now + LONGEST_FOR_A_BAN if is_withheld else math.inf
            return use(ExtraFile(file.body, file.status), valid_until)
        self._sharing.pause_if_named(outcome)
        # The HTTP cache keeps answers for longer than a store, and only a replay goes by those.
        is_recent = stored is None or self._clock.date() < stored.fetched_at + LONGEST_KEPT
        may_stand_in = is_recent and (stored is None or self._may_be_stale_copy(stored))
        if earlier and (may_stand_in or outcome.is_users_no):
            return use(earlier, self._next_try_at(outcome))
        if outcome.was_put_off:
            return None
        origin.fetch_failed(outcome, now, path)
        has_failed_enough = origin.outage and origin.outage.other_failures >= LEAST_ATTEMPTS
        empty = ExtraFile(status=outcome.status, error=outcome.cause)
        if outcome.is_users_no or (has_failed_enough and not outcome.says_not_now):
            # Many sites fail on any path that they do not know.
            level = logging.WARNING if outcome.is_users_no else logging.INFO
            logger.log(level, "%s gave %s, so it states nothing.", printable(key), outcome.cause)
            return use(empty)
        if self._does_without():
            return use(empty, self._next_try_at(outcome))
        return None

    def _does_without(self) -> bool:
        """Whether the user lets the site be crawled although its file keeps failing."""
        origin, held = self._origin, self._origin.rules()
        has_failed_enough = origin.outage is not None and origin.outage.attempts >= LEAST_ATTEMPTS
        did_without = held is not None and held.is_done_without
        return origin.terms.does_without_rules and (has_failed_enough or did_without)

    def _go_on_without_file(self, until: float) -> None:
        held = self._origin.rules()
        rules = held if held and held.is_done_without else Rules(NO_FILE)
        self._origin.rules_found(rules, self._agent, until)

    def _to_keep(self, answer: FetchedFile, earlier: FetchedFile | None) -> FetchedFile:
        """An answer without rules replaces a served file only once it has lasted for a while."""
        if not (earlier and earlier.status < 300):
            return answer
        had_rules, longest = b"user-agent" in earlier.body.lower(), 0.0
        if answer.status in WITHHOLDING_STATUSES or (had_rules and answer.may_hide_rules):
            longest = LONGEST_WITHHELD
        elif had_rules and not answer.body and self._origin.has_had_rules:
            # A deployment may take the file away for a moment, which stock Scrapy would not see.
            longest = min(LONGEST_MISSING, self._config.cache_ttl)
        since = earlier.withheld_since or answer.fetched_at
        has_lasted = not longest or answer.fetched_at >= since + longest
        return answer if has_lasted else replace(earlier, withheld_since=since)

    def _save(self, key: str, file: FetchedFile) -> None:
        # Keep the file long past its expiry, as the stale copy for an outage.
        kept = max(self._config.cache_ttl, LONGEST_KEPT)
        self._store.tell(self._key, lambda store: store.save(key, file, kept))
        if self._cache:
            self._cache.save(self._origin.site.robots_url if key == self._key else key, file)

    async def _robots_txt(self) -> Rules | None:
        origin, host = self._origin, self._origin.host
        known = await self._sharing.read(origin)
        if self._config.waives_robots_txt:
            self._go_on_without_file(self._clock.now() + self._config.cache_ttl)
            return None
        file = await self._newest_file()
        now = self._clock.now()
        must_wait = self._is_patient and not (file or origin.outage)
        if must_wait and known and (left := known.fetch_after.get(self._key)):
            failure = FetchFailure("a Retry-After to another run", 503, left, known.pause_cause)
            origin.fetch_failed(failure, now)
            return None
        if (pause := host.gate.pauses.of_host).until > now:  # A pause holds for robots.txt too.
            origin.put_off_fetch(pause.until, now)
            if self._is_patient and not file:
                if origin.outage:
                    left = pause.until - now
                    origin.fetch_failed(FetchFailure("a pause", 503, left, pause.cause), now)
                return None
        if self._is_valid(file) or not self._sharing.shares_files:
            return await self._use_or_fetch(file)
        lease = Lease(self._store, self._clock, self._sharing.id, f"fetch:{self._key}", self._key)
        # A failed fetch leaves nothing in the store. So wait for another process's fetch only as
        # long as one attempt can take, and then fetch the file here.
        patient_until = self._clock.now() + self._config.fetch_timeout + LEASE
        try:
            while not self._is_valid(file) and self._clock.now() < patient_until:
                if taken := await lease.take(0, math.inf):
                    await self._clock.sleep(taken.seconds)
                file = await self._newest_file()
                if not taken:
                    break
            return await self._use_or_fetch(file)
        finally:
            lease.release(0)

    async def _use_or_fetch(self, earlier: FetchedFile | None) -> Rules | None:
        if earlier and self._is_valid(earlier):
            is_paced_and_evicted = self._origin.delay and not self._origin.rules()
            if is_paced_and_evicted and len(earlier.body) > LARGE_BYTES:
                now = self._clock.now()
                read_at = self._sites.memory.book_reading(len(earlier.body), now)
                await self._clock.sleep(read_at - now)
            return self._use(earlier, earlier)
        timeout, started_at = self._origin.fetch_timeout, self._clock.now()
        if earlier:  # The pages wait for this fetch, although they could go by the earlier file.
            timeout = min(timeout, SLOW_FACTOR * self._config.fetch_timeout)
        attempt = partial(Attempt, self._origin.site, earlier, self._file_of_paced_site)
        outcome = await self._fetch(attempt, timeout)
        self.fetched = True
        now = self._clock.now()
        has_timed_out = now - started_at >= 0.99 * timeout
        self._origin.fetch_ended(isinstance(outcome, FetchFailure), has_timed_out)
        if not isinstance(outcome, FetchFailure):
            self._origin.answered(started_at)
            if self._origin.had_login and outcome.may_hide_rules:
                outcome = await self._public_file(earlier, timeout) or outcome
            self._log_doubts(outcome, earlier)
            if outage := self._origin.outage:
                self._sites.network.robots_txt_recovered(outage, now)
            self._save(self._key, kept := self._to_keep(outcome, self._last_served))
            if kept is outcome or outcome.status in self._config.disallow_statuses:
                return self._use(outcome, earlier)
            if not (earlier and earlier.withheld_since):
                url, answer = printable(self._origin.site.robots_url), outcome.status_text
                logger.info("%s answered %s, so its earlier rules hold for now.", url, answer)
            # The gaps double, since a redirect may lead each fetch to one of the site's pages.
            gap = max(LATER_RETRY, outcome.fetched_at - (kept.withheld_since or 0))
            gap = min(gap, LONGEST_BETWEEN_TRIES, self._config.cache_ttl)
            self._origin.put_off_fetch(now + gap, now)
            return self._use(kept, earlier)
        self._sharing.pause_if_named(outcome)
        if earlier:
            self._origin.put_off_fetch(self._next_try_at(outcome, now - started_at), now)
            return self._use(earlier, earlier)
        self._origin.fetch_failed(outcome, now)
        if outcome.retry_after:
            self._sharing.put_off_fetch(self._origin, outcome.retry_after)
        if self._does_without() and not outcome.is_users_no:
            self._go_on_without_file(self._next_try_at(outcome))
        return None

    def _file_of_paced_site(self, url: str) -> FetchedFile | None:
        """A fresh robots.txt in memory, so that a redirect to it takes none of its site's turns."""
        origin = self._sites.origins.get(site) if (site := site_of(url)) else None
        needs_turn = origin and fetch_needs_turn(origin, url, self._clock.now())
        rules = origin.rules() if origin and needs_turn else None
        file = rules.file if rules and rules.file.url == url else None
        return file if file and self._clock.now() < self._expires_at(file) else None

    async def _public_file(self, earlier: FetchedFile | None, timeout: float) -> FetchedFile | None:
        """The file that the site serves without a login, since the page's may have expired."""
        outcome = await self._fetch(partial(AnonymousAttempt, self._origin.site, earlier), timeout)
        if isinstance(outcome, FetchFailure):
            self._sharing.pause_if_named(outcome)
            return None
        return outcome if outcome.status < 300 and not outcome.may_hide_rules else None

    def _log_doubts(self, file: FetchedFile, earlier: FetchedFile | None) -> None:
        """Speak up where rules may exist that were not read, once for each such answer."""
        is_known = earlier is not None and earlier.says_the_same_as(file)
        if is_known or file.status in self._config.disallow_statuses:
            return
        url, answer = printable(self._origin.site.robots_url), file.status_text
        if file.truncated:
            logger.warning("%s is larger than ROBOTS_PLUS_MAX_SIZE, so its end is not obeyed.", url)
        elif file.led_nowhere:
            logger.info("%s gave %s, so everything is allowed.", url, answer)
        elif file.status in WITHHOLDING_STATUSES and not (earlier and earlier.status < 300):
            logger.info(
                "%s answered %s, so everything is allowed. To stay off such sites, set "
                "ROBOTS_PLUS_DISALLOW_STATUSES = [401, 403].",
                url,
                answer,
            )

    def _use(self, file: FetchedFile, earlier: FetchedFile | None) -> Rules | None:
        origin, held = self._origin, self._origin.rules()
        if held and held.file.says_the_same_as(file):
            (rules := held).confirm(file)
        else:
            rules = Rules.under(self._config, file)
        origin.rules_found(rules, self._agent, self._next_lookup_at(file))
        if not held and earlier and not earlier.says_the_same_as(file):
            # The earlier rules are not in memory, after a restart or an eviction.
            held = Rules.under(self._config, earlier)
        is_longer = held and held.delay_seconds(self._agent) < rules.delay_seconds(self._agent)
        if is_longer and origin.delay > origin.terms.own_delay:
            # The last visit was spaced for the old delay, so a longer one starts from now.
            self._sharing.space(origin, origin.delay)
        self.replaced = None if rules is held else held
        return None if rules is held else rules

    async def _newest_file(self) -> FetchedFile | None:
        stored = await self._store.ask(self._key, lambda store: store.load(self._key))
        held = self._origin.rules()
        own = held.file if held and not held.is_done_without else None
        by_age = self._newest_first(own, stored, self._cached)
        self._last_served = next((file for file in by_age if file.status < 300), None)
        return next((file for file in by_age if file is own or self._may_be_stale_copy(file)), None)

    def _newest_first(self, *copies: FetchedFile | None) -> list[FetchedFile]:
        """The copies that still count, which none from before the user's `forget` does."""
        # An earlier release stored a firewall's answer as the site's file.
        files = (file for file in copies if file and file.status not in WALL_STATUSES)
        return sorted(
            (file for file in files if file.fetched_at >= self._origin.host.forgotten_at),
            key=lambda file: (-file.fetched_at, file.withheld_since is None),
        )

    def _may_be_stale_copy(self, file: FetchedFile) -> bool:
        """False for an earlier run's 401, 403 or closing status, which may have been a ban."""
        closing = self._config.disallow_statuses
        if file.withheld_since and closing & WITHHOLDING_STATUSES:
            return False
        is_of_earlier_run = file.fetched_at < self._sharing.began_on
        return not (is_of_earlier_run and file.status in WITHHOLDING_STATUSES | closing)

    def _is_valid(self, file: FetchedFile | None) -> bool:
        if file is None:
            return False
        return self._clock.now() < max(self._expires_at(file), self._origin.no_fetch_until)

    def _next_try_at(self, failure: FetchFailure, seconds_taken: float = 0) -> float:
        """Pages wait for a fetch and its pause, so one that keeps failing leaves them more time."""
        pause = failure.retry_after or 0
        # The first pause may be the only one, but two long ones would get the pages denied.
        asks_at_once = self._origin.failures_in_a_row < 2 and 2 * pause <= self._config.max_pause
        factor = 1 if asks_at_once else 10
        seconds = min(max(10 * seconds_taken, factor * pause), pause + LONGEST_BETWEEN_TRIES)
        return self._clock.now() + max(LATER_RETRY, seconds)

    def _next_lookup_at(self, file: FetchedFile) -> float:
        """When to look again. That is soon for a stale copy, since a worker may store a new one."""
        soon = self._clock.now() + REREAD_SECONDS if self._sharing.shares_files else math.inf
        stale_until = max(min(self._origin.no_fetch_until, soon), self._clock.now())
        return max(self._expires_at(file), stale_until)

    def _expires_at(self, file: FetchedFile) -> float:
        config, age_at_start = self._config, self._sharing.began_on - file.fetched_at
        may_be_a_ban = file.status in WITHHOLDING_STATUSES | config.disallow_statuses
        is_old = age_at_start > TRUSTED_BEFORE_START and not config.is_cache_ttl_set
        is_doubted = age_at_start > 0 and (may_be_a_ban or self._is_stale_in_cache)
        # Each process must pass a gate itself, to get its cookie.
        lacks_cookie = file.is_behind_gate and not self._origin.has_had_rules
        if is_old or is_doubted or lacks_cookie or file.withheld_since:
            return -math.inf
        lifetime = min(config.cache_ttl, LONGEST_FOR_A_BAN) if may_be_a_ban else config.cache_ttl
        if file.max_age is not None:
            lifetime = min(lifetime, max(file.max_age, SHORTEST_MAX_AGE))
        return self._clock.now() + lifetime - max(self._clock.date() - file.fetched_at, 0)
