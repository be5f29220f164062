"""Explains a slow crawl: a line at LOGSTATS_INTERVAL, and one for each long wait or slowed site."""

import logging
import math
import time
from collections import Counter
from datetime import datetime, timedelta
from operator import attrgetter
from weakref import WeakKeyDictionary, WeakSet

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call

from ...core.denials import pause_advice
from ...core.host import Host
from ...core.origin import Origin
from ...core.pacing.answers import NotNow, Wait
from ...core.pacing.pauses import LONGEST_FOR_HOST
from ...core.request import RequestState
from ...core.sites import Sites
from ...robotstxt.text import printable
from ...urls import site_of
from ..common.wakeups import SUSPENDED, OwnLimit, Wakeups
from ..compat import hooks
from .sites import SiteRow, SiteRows

logger = logging.getLogger(__name__)

SITES_SHOWN = 5
LONG_WAIT = 59.0  # A minute's wait is slightly shorter by the time that it is logged.
NOTABLE_IDLE_SECONDS = 15.0  # A limiter's refusals are mostly over sooner.


class Progress:
    def __init__(self, crawler: Crawler, sites: Sites, wakeups: Wakeups) -> None:
        self._crawler, self._sites, self._wakeups = crawler, sites, wakeups
        self._logged: WeakKeyDictionary[Host, object] = WeakKeyDictionary()
        self._waited_for: WeakSet[Host] = WeakSet()
        if interval := crawler.settings.getfloat("LOGSTATS_INTERVAL"):
            self._loop = create_looping_call(self._log_line)
            self._loop.start(interval, now=False)
            crawler.signals.connect(self._loop.stop, signals.spider_closed)

    def _log_line(self) -> None:
        rows = SiteRows.of(self._crawler).all()
        counts: Counter[str] = Counter(row.state for row in rows)
        if counts.keys() <= {"done", "crawling"}:
            return
        others = [state for state in ("slowed", "paused", "failing", "closed") if counts[state]]
        shown = (f"{counts[state]} {state}" for state in ("paced", "unreachable", *others))
        line, slowest = f"Sites: {', '.join(shown)}", max(rows, key=attrgetter("seconds_left"))
        if slowest.seconds_left:
            line += f"; slowest {self._describe(slowest)}"
        self._log(logging.INFO, line)

    def _describe(self, row: SiteRow) -> str:
        site = site_of(row.site)
        assert site
        pace = f"delay {row.delay:g} s" if row.delay else row.state
        if (host := self._sites.host_of(site)) and host.learned_delay == row.delay > 0:
            pace = f"learned delay {row.delay:.3g} s after {host.refusals} refusals"
        text = f"{printable(host.name if host else site.host)}: {pace}, {row.queued} queued"
        left = timedelta(seconds=round(min(row.seconds_left, 1e12)))
        # A chain of pages always has one queued, which says nothing about the time left.
        is_known = row.queued > 1 or row.state in ("paused", "closed")
        return f"{text}, at least {left} left" if left and is_known else text

    def wait_began(self, state: RequestState, wait: Wait) -> None:
        if wait.is_suspension:
            self._wakeups.wake(SUSPENDED)
        is_long = time.monotonic() + LONG_WAIT <= wait.until < math.inf
        if not is_long or wait.kind is OwnLimit.OWN_DELAY:
            return
        host = state.origin.host
        # Log each pause, but a delay or a failing site's retries only once.
        key = round(wait.until, -1) if wait.kind is NotNow.PAUSE else wait.kind
        is_only_its_minute = wait.kind is NotNow.PAUSE and state.pause.length <= LONGEST_FOR_HOST
        if self._logged.get(host) != key and not (is_only_its_minute and host.gate.pauses.of_paths):
            self._logged[host] = key
            name, why = printable(host.name), wait.kind.value
            if wait.kind is NotNow.PAUSE:
                why += f": {pause_advice(host, state.pause)}"
            self._log(logging.INFO, f"Requests to {name} wait until {_date(wait.until)}: {why}.")

    def idle(self, since: float, until: float, backlog: dict[RequestState, int]) -> None:
        now, hosts = time.monotonic(), {state.origin.host for state in backlog}
        suspensions = filter(None, (state.suspension(now) for state in backlog))
        is_sure_to_last = any(one.until >= now + NOTABLE_IDLE_SECONDS for one in suspensions)
        is_notable = is_sure_to_last or now >= since + NOTABLE_IDLE_SECONDS
        if is_notable and until >= now + LONG_WAIT and not self._waited_for >= hosts:
            self._waited_for |= hosts
            self._log(
                logging.INFO,
                f'Only {sum(backlog.values())} requests to sites that said "not now" are left. '
                f"Unless those come back, they are waited for until about {_date(until)}. "
                "ROBOTS_PLUS_MAX_PAUSE limits this wait.",
            )

    def deferred(self, backlog: dict[RequestState, int]) -> None:
        now, total = time.monotonic(), sum(backlog.values())
        hooks.stats_of(self._crawler).set_value("robots_plus/deferred", total)
        counts: Counter[Origin] = Counter()
        for state, count in backlog.items():
            counts[state.origin] += count
        states = {state.origin: state for state in backlog}
        lines = [f"{total} requests stay in the job. To fetch them, start it again:"]
        for origin, count in counts.most_common(SITES_SHOWN):
            if suspension := states[origin].suspension(now):
                why = states[origin].denial(suspension, now).detail
                is_named = suspension.until < math.inf and (
                    not suspension.outage or suspension.outage.asked_for
                )
                when = (
                    f"after {_date(suspension.until + 1)}" if is_named else "once the site is back"
                )
                lines.append(f"{count:>8}  {printable(origin.site.origin)}  {when}: {why}.")
        if len(counts) > SITES_SHOWN:
            lines.append(f"{'':>8}  and {len(counts) - SITES_SHOWN} more sites")
        self._log(logging.WARNING, "\n".join(lines))

    def _log(self, level: int, text: str) -> None:
        logger.log(level, "%s", text, extra={"spider": self._crawler.spider})


def _date(when: float) -> str:
    """Show a moment in local time, as the log's own stamps are."""
    date = datetime.fromtimestamp(round(time.time() + when - time.monotonic())).astimezone()
    return f"{date:%Y-%m-%d %H:%M:%S}"
