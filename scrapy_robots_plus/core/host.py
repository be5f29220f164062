"""A host, which has a gate and a health. Together they say when a request may start."""

import math
from weakref import WeakKeyDictionary

from ..settings import Config
from ..urls import Site
from .health.attempts import Probe
from .health.health import Health
from .health.pace import LAPSE, Backoff
from .memory import Memory
from .network import Network
from .pacing.answers import Wait, WaitKind, Wake
from .pacing.gate import Gate
from .pacing.line import InLine
from .pacing.pauses import Pause
from .rules.failures import FetchFailure
from .rules.outages import REMEMBERED, Outage

LONGEST_ALONE = 10.0  # A request that hangs has the host to itself for no longer than this.
SLOT_JITTER = 1.25  # Scrapy's random delays come to about this times DOWNLOAD_DELAY.
GATHERING_SECONDS = 0.02  # Requests get this long to join a line, before its far end is chosen.


class Host:
    """While its health has it suspended, the host lists itself in `suspended`."""

    def __init__(
        self,
        name: str,
        site: Site,
        config: Config,
        wake: Wake,
        network: Network,
        memory: Memory,
        suspended: "WeakKeyDictionary[Host, None]",
    ) -> None:
        self.name = name  # A host name, a domain or an address, by ROBOTS_PLUS_PACE_BY.
        self.site = site  # The last of the host's sites to fail, or else the first.
        self.gate = Gate(wake)
        self.health: Health | None = None  # None until the host's first failure.
        self.outage: Outage | None = None  # None unless the host is suspended for its failures.
        self.refusals = 0
        # The first proxy that was used, and the latest other one.
        self.proxies: tuple[str | None, ...] = ()
        # The start and the URL of the latest request that was served.
        self.last_served = -math.inf, ""
        self.has_served = False  # The host has answered a page with a 2xx or a 304.
        self.has_failed_before = False  # The host was failing when an earlier run ended.
        self.forgotten_at = 0.0  # The date of the last `robots-plus forget`.
        self._config, self._network, self._memory = config, network, memory
        self._suspended = suspended

    # What its requests must do

    @property
    def is_plain(self) -> bool:
        """Whether nothing is on record, so that a request without a delay needs no turn."""
        pauses = self.gate.pauses
        is_paused = pauses.of_host.length or pauses.of_paths
        is_held_up = self.health and (self.backoff or self.spaces_starts)
        return not (is_held_up or is_paused or self.gate.quotas.current)

    @property
    def backoff(self) -> Backoff | None:
        return self.health.backoff if self.health else None

    @property
    def learned_delay(self) -> float:
        return self.backoff.delay if self.backoff else 0

    @property
    def lasting_delay(self) -> float:
        """The learned delay, without the gaps between probes, which end once one is served."""
        return self.backoff.pace if self.backoff and self.backoff.refusals else self.learned_delay

    @property
    def is_guessing(self) -> bool:
        return self.health is not None and self.health.is_guessing

    @property
    def next_probe(self) -> Probe | None:
        return self.health.next_probe if self.health else None

    @property
    def spaces_starts(self) -> bool:
        """Whether its requests start one by one, although they may overlap."""
        if self.health is None:
            return False
        has_an_order = self.health.orders_requests or self.gate.alone or self.gate.line.first
        return bool(has_an_order or self.learned_delay)

    def is_skipped_by(self, request: InLine) -> bool:
        """Whether a request ignores the host's health and line, as one does after a long guess."""
        return request.is_exempt or (request.given_up and self.is_guessing)

    def spares(self, priority: int) -> bool:
        """Whether requests of this priority get a sample, while higher ones are denied."""
        probing = self.health.probing if self.health else None
        return probing is not None and priority < probing.lowest_denied and not self.is_guessing

    def is_next(self, request: InLine) -> bool:
        return self.is_skipped_by(request) or self.gate.is_next(request)

    def must_leave_turn_to_probe(self, request: InLine) -> bool:
        """Whether this request must wait while the host picks a probe from its line."""
        probe, line = self.next_probe, self.gate.line
        if probe is None or request.probe == probe or self.is_skipped_by(request):
            return False
        return not request.is_from_queue or line.size > (request in line)

    def seconds_for(self, requests: int, delay: float, now: float) -> float:
        """How long that many requests would take, if the rules ask for `delay`."""
        paused_for = max(self.gate.pauses.of_host.until - now, 0)
        return requests * max(delay, self.learned_delay) + paused_for

    def seconds_in_stock(self, outage: Outage) -> float:
        """How long stock Scrapy would spend on a request that fails as in this outage.

        It rides out an outage that ends before its queue has had its last tries.
        """
        if self._config.stock_pace is None:
            return 0
        stock = self._config.stock_pace(self.site)
        status = (outage.last and outage.last.status) or 0  # 0 stands for a network error.
        delay = max(stock.delay, 0 if self.has_served else stock.first_delay)
        seconds_to_fail = outage.failed_at - outage.tried_at if status else 0
        each_try = max(SLOT_JITTER * delay, seconds_to_fail / stock.concurrency)
        is_retried = not status or status in stock.retried_statuses
        return each_try * (stock.tries if is_retried else 1)

    def wait_for_turn(self, request: InLine, now: float) -> Wait | None:
        gate, is_skipped = self.gate, self.is_skipped_by(request)
        subject, health = gate.subject_for(request, is_skipped), None if is_skipped else self.health
        if limit := gate.limit_on_overlap(now):
            return Wait(limit, subject)
        if health and (wait := self._wait_for_health(request, health, now)):
            return wait
        if not (request.delay or (health and self.spaces_starts)):
            return None
        kind = WaitKind.LEARNED_DELAY if self.learned_delay else WaitKind.PROBE
        kind = WaitKind.DELAY if request.delay else kind
        if request.is_queue and gate.reservation:
            return Wait(kind, subject)
        if request.is_queue and gate.line.first:
            return None  # A page must join the line, or media could keep pages out for good.
        if not self.is_next(request) or gate.turn not in (None, request):
            return Wait(kind, subject)
        if request.delay and now < gate.free_at:
            return Wait(WaitKind.DELAY, subject, gate.free_at)
        if health and now < health.next_start:
            return Wait(WaitKind.LEARNED_DELAY, subject, health.next_start)
        return None

    def _wait_for_health(self, request: InLine, health: Health, now: float) -> Wait | None:
        """The wait while robots.txt is checked, or while a request needs the host to itself."""
        gate = self.gate
        subject = gate.subject_for(request, skips_line=False)
        if health.checks.is_running:
            return Wait(WaitKind.CHECK, subject)
        is_gathering = now < (gathered_at := health.probe_wanted_at + GATHERING_SECONDS)
        if is_gathering and not request.is_queue and not request.is_from_queue:
            return Wait(WaitKind.PROBE, request, gathered_at)
        must_be_alone = gate.alone or health.waits_to_go_alone(request.is_last_try)
        if not (gate.in_flight and must_be_alone and gate.is_next(request)):
            return None
        probing = health.probing
        awaits_last_answers = probing and probing.is_time_up and not probing.is_sampling
        until = math.inf if awaits_last_answers else gate.last_started_at + LONGEST_ALONE
        return Wait(WaitKind.PROBE, subject, until) if now < until else None

    # What happens to a request

    def admit(self, request: InLine, now: float) -> bool:
        """Let go a request that was told to send. False if it must ask again."""
        gate = self.gate
        if self.health and self.backoff and self.backoff.has_lapsed(now):
            self.health.forget_lapsed_pace(now)
            self.health_changed(now)
        last_try = request.is_last_try and not self.is_skipped_by(request) and request.history
        if last_try and self.health and self.health.puts_off_last_try(last_try, now):
            return False
        if (probe := self.next_probe) and self.must_leave_turn_to_probe(request):
            gate.join(request)
            (chosen := gate.line.choose(probe) or request).chosen_as(probe)
            if chosen is not request:
                gate.wake(chosen)
                return False
        is_spaced = self.spaces_starts and not self.is_skipped_by(request)
        gate.admit(request, takes_turn=bool(request.delay) or is_spaced)
        return True

    def started(self, request: InLine, now: float, proxy: str | None) -> None:
        if proxy not in self.proxies:
            self.proxies = (*self.proxies[:1], proxy)
        goes_alone = False
        if self.health and not self.is_skipped_by(request):
            goes_alone = self.health.goes_alone(request.probe, request.is_last_try)
            self.health.started(request.probe, request.history, now)
        self.gate.started(request, now, goes_alone)

    def served(self, url: str, started_at: float, status: int) -> None:
        if started_at > self.last_served[0]:
            self.last_served = started_at, url
        if not self.has_served:
            self.has_served = status < 300 or status == 304
            self._network.page_served()

    def refused(self, failure: FetchFailure, started_at: float, now: float) -> None:
        """A request has failed, and the host is suspended."""
        self.refusals += 1
        self.outage = outage = self.outage or Outage(failure.cause, now)
        self._network.failed(outage, self, failure, max(started_at, outage.tried_at), now)
        self._memory.keep(self, now + LAPSE + self.learned_delay, now)

    def requests_given_up(self) -> None:
        if self.health and self.health.probing and not self.is_guessing:
            self.health.probing.requests_denied()
        for pause in self.gate.pauses.of_paths:
            self.gate.wake(pause)
        self.gate.changed()

    # What happens to the host

    def space(self, delay: float, now: float, seconds_left: float | None = None) -> None:
        """Let no paced request start until a delay is over."""
        until = now + (delay if seconds_left is None else seconds_left)
        if until > self.gate.free_at:
            self.gate.set_delay(delay, until)
            self._memory.keep(self, until, now)
            if delay > self._config.max_delay:
                self.gate.tell_of_suspension()

    def replace_delay(self, delay: float, now: float) -> None:
        """The wait that is under way becomes one of this length."""
        self.gate.set_delay(delay, self.gate.free_at - self.gate.delay + delay)
        self._memory.keep(self, self.gate.free_at, now)

    def pause(self, pause: Pause, now: float) -> None:
        if self.gate.pauses.extend(pause, now, self.learned_delay):
            self.gate.tell_of_suspension()
        self._memory.keep(self, pause.until + REMEMBERED, now)
        self.gate.changed()

    def note_failing_site(self, site: Site) -> None:
        self.site = site

    def note_earlier_runs(self, was_failing: bool) -> None:
        self.has_failed_before = was_failing

    def ensure_health(self) -> Health:
        self.health = self.health or Health(self._config, self.last_served[0])
        return self.health

    def health_changed(self, now: float) -> None:
        if not (self.health and self.health.probing):
            self._end_outage()
        elif self not in self._suspended:
            self._suspended[self] = None
            self.outage = self.outage or Outage("refusals to another process", now, retry_at=now)
            self.gate.tell_of_suspension()
        self.gate.changed()

    def forget(self, date: float) -> None:
        """The user has cleared all that was learned of the host."""
        self.forgotten_at, self.health = date, None
        self._end_outage()
        self.gate.forget()
        self.gate.wake_all()

    def changed(self) -> None:
        self.gate.changed()

    def _end_outage(self) -> None:
        self._suspended.pop(self, None)
        if self.outage:
            self._network.reached(self.outage)
            self.outage = None
