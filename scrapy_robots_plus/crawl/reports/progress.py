"""Explains a slow crawl: a line at LOGSTATS_INTERVAL, and one for each long wait or slowed site."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any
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
from ..common.wakeups import SUSPENDED, OwnLimit, Wakeups
from ..compat import hooks

logger = logging.getLogger(__name__)

SITES_SHOWN = 5
LONG_WAIT = 59.0  # This is a minute, less the moment that has passed.
NOTABLE_IDLE_SECONDS = 15.0  # A limiter's refusals are mostly over sooner.


class Progress:
    def __init__(
        self,
        crawler: Crawler,
        sites: Sites,
        wakeups: Wakeups,
        queues: Mapping[Any, RequestState | None],
    ) -> None:
        self._crawler, self._sites, self._queues = crawler, sites, queues
        self._wakeups = wakeups
        self._logged: WeakKeyDictionary[Host, object] = WeakKeyDictionary()
        self._waited_for: WeakSet[Host] = WeakSet()
        if interval := crawler.settings.getfloat("LOGSTATS_INTERVAL"):
            self._loop = create_looping_call(self._log_line)
            self._loop.start(interval, now=False)
            crawler.signals.connect(self._stop, signals.spider_closed)

    def _stop(self) -> None:
        self._loop.stop()

    def _backlog(self) -> Iterator[tuple[Origin, int]]:
        yield from ((state.origin, queue.size) for queue, state in self._queues.items() if state)
        for host in self._sites.hosts.values():
            yield from ((state.origin, 1) for state in host.gate.line)

    def _log_line(self) -> None:
        queued: Counter[Host] = Counter()
        delays: dict[Host, float] = {}
        for origin, count in self._backlog():
            queued[origin.host] += count
            delays[origin.host] = max(delays.get(origin.host, 0), origin.delay)
        now = time.monotonic()
        unreachable = [one.host for one in self._sites.origins.values() if one.outage]
        counts = {
            "paced": sum(map(bool, delays.values())),
            "unreachable": len(unreachable),
            "slowed": sum(bool(host.learned_delay) for host in queued),
            "paused": sum(
                now < host.gate.pauses.of_host.until for host in queued.keys() - unreachable
            ),
        }
        if not any(counts.values()):
            return
        shown = (
            f"{n} {name}" for name, n in counts.items() if n or name in ("paced", "unreachable")
        )
        line = f"Sites: {', '.join(shown)}"

        delays = {host: max(delay, self._slot_delay(host)) for host, delay in delays.items()}

        def seconds_left(host: Host) -> float:
            return host.seconds_for(queued[host], delays[host], now)

        if queued and seconds_left(slowest := max(queued, key=seconds_left)):
            pace = f"delay {delays[slowest]:g} s"
            if slowest.learned_delay > delays[slowest]:
                pace = (
                    f"learned delay {slowest.learned_delay:.3g} s after {slowest.refusals} refusals"
                )
            elif not delays[slowest]:
                pace = "paused"
            left = timedelta(seconds=round(min(seconds_left(slowest), 1e12)))
            name, count = printable(slowest.name), queued[slowest]
            line += f"; slowest {name}: {pace}, {count} queued"
            is_paused = now < slowest.gate.pauses.of_host.until
            if left and (count > 1 or is_paused):  # A chain of pages has one queued until it ends.
                line += f", at least {left} left"
        self._log(logging.INFO, line)

    def _slot_delay(self, host: Host) -> float:
        """The delay from DOWNLOAD_DELAY, DOWNLOAD_SLOTS or AutoThrottle."""
        slot = hooks.engine_of(self._crawler).downloader.slots.get(host.site.host)
        return slot.delay if slot else self._crawler.settings.getfloat("DOWNLOAD_DELAY")

    def wait_began(self, state: RequestState, wait: Wait) -> None:
        if wait.is_suspension:
            self._wakeups.wake(SUSPENDED)
        is_long = time.monotonic() + LONG_WAIT <= wait.until < math.inf
        if not is_long or wait.kind is OwnLimit.OWN_DELAY:
            return
        host = state.origin.host
        # Each pause is news. A delay or a failing site's retries come again and again.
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
                f"Unless those come back, they are kept until about {_date(until)}. "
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
    date = datetime.fromtimestamp(time.time() + when - time.monotonic()).astimezone()
    return f"{date:%Y-%m-%d %H:%M:%S}"
