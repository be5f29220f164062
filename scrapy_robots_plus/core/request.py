"""A request's state. `decide` says what it may do now, and the events say what it then did.

`decide` changes nothing that another request could see. It only notes which rules allowed the URL,
so that the URL is matched once.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from ..terms import NO_TERMS, Terms
from .denials import denial_for, unreachable
from .health.attempts import History
from .interfaces import Closure, Policy
from .origin import Origin
from .pacing.answers import FETCH_RULES, SEND, TAKE_TURN, Answer, NotNow, Suspension, Wait, WaitKind
from .pacing.gate import Reservation
from .pacing.line import InLine
from .pacing.pauses import Pause, bare_path_of
from .rules.rules import Denial, Rules, exclusion


@dataclass(eq=False, slots=True)
class RequestState(InLine):
    origin: Origin
    agent: str
    url: str = ""
    # Gives the caller's own request, whose proxy a fetch may need.
    request: Callable[[], Any] = lambda: None
    _: KW_ONLY
    # False if the caller wants only the rules, even during a pause, as `check` does.
    is_patient: bool = True
    terms: Terms = NO_TERMS
    rules: Rules | None = None
    allowed: bool = False  # The URL has been matched, and `rules` and `terms` allow it.
    # The request may use the rules that it waited for, although they have expired since.
    accepts_expired: bool = False
    # When a budget counted the request: None if not yet, and -inf for a retry, which is free.
    counted_at: float | None = None
    has_started: bool = False
    size: int = 0  # The bytes of the answer that a budget has counted.
    status: int | None = None
    paused_seconds: float = 0  # The answer's headers have begun a pause of this many seconds.
    # The turn also covers what the request loads, as for a page in a browser.
    loads_others: bool = False

    # What it may do

    @property
    def skips_health(self) -> bool:
        return self.origin.host.is_skipped_by(self)

    @property
    def pause(self) -> Pause:
        pauses = self.origin.host.gate.pauses
        return pauses.binding(bare_path_of(self.url)) if pauses.of_paths else pauses.of_host

    @property
    def closure(self) -> Closure | None:
        return self.origin.closure

    def is_paused_or_closed(self, now: float) -> bool:
        """Whether a pause has begun, or the site's hours have ended, since the request's turn."""
        return now < self.pause.until or self.closure is not None

    def decide(self, now: float, needs_turn: bool = True) -> Answer:
        """What the request may do now. Without `needs_turn`, SEND only says that it is allowed."""
        if answer := self._by_rules(now):
            return answer
        if not needs_turn:
            return SEND
        host = self.origin.host
        if host.is_plain and not (self.delay or self.history):
            return TAKE_TURN if self.origin.budget else SEND
        return self._by_suspension(now) or host.wait_for_turn(self, now) or TAKE_TURN

    def suspension(self, now: float) -> Suspension | None:
        """The site's "not now", if one holds this request back."""
        origin, host, network = self.origin, self.origin.host, self.origin.network
        if origin.terms.hours and (closure := self.closure):
            return Suspension(NotNow.CLOSED, now + closure.seconds_left, detail=closure.detail)
        if (outage := origin.outage) and not outage.is_final:
            return Suspension(NotNow.OUTAGE, outage.due_at, outage, outage.waited)
        if self.history and self.history.waits_for_next_run:
            return Suspension(NotNow.SENT_TOO_OFTEN, math.inf)
        if now < (pause := self.pause).until:
            return Suspension(NotNow.PAUSE, pause.until, waited=pause.waited, pause=pause)
        if host.outage and host.health and not self.skips_health:
            until = max(host.health.next_start, host.outage.probe_at)
            return Suspension(NotNow.REFUSALS, until, host.outage, host.gate.pauses.of_host.waited)
        is_paced = origin.delay or self.delay
        if is_paced and now < host.gate.free_at and host.gate.delay > origin.longest_delay:
            return Suspension(NotNow.LONG_DELAY, host.gate.free_at)
        if is_paced and network.store_lost_at is not None:
            waited = now - network.store_lost_at
            return Suspension(NotNow.STORE, network.store_retry_at, waited=waited)
        return None

    def denial(self, suspension: Suspension, now: float) -> Denial:
        """The denial that the request gets if it is not kept through its suspension."""
        line = self.rules.robots.group(self.agent).records.delay_line if self.rules else None
        is_its_own_delay = self.origin.host.gate.delay == self.delay
        return denial_for(self.origin, suspension, now, line if is_its_own_delay else None)

    def _by_rules(self, now: float) -> Answer | None:
        """The answer that the rules give, or None if they are known and allow the request."""
        origin, terms, policy = self.origin, self.origin.terms, self.origin.policy
        if self.terms is not terms:
            self.terms, self.allowed = terms, False
        if terms.disallow and not self.allowed and (denial := self._exclusion()):
            self.delay = 0
            return denial
        if (terms.hours or origin.budget) and (answer := self._by_limits(now)):
            return answer
        if self.is_exempt:
            self.delay = origin.delay
            return None
        if now >= origin.valid_until and not self.accepts_expired:
            return self._without_rules(now)
        if self.is_queue:
            self.delay = origin.delay
        elif (rules := origin.rules()) is None:
            return self._without_rules(now)
        elif rules is not self.rules or not self.allowed:
            self.rules, self.allowed = rules, False
            if denial := rules.denial(self.url, self.agent, terms):
                return denial
            if policy and (denial := policy.denial(rules, self.url, self.agent, terms)):
                return denial
            self.allowed, self.delay = True, origin.delay_for(self.agent, rules)
        return self._by_extra_file(policy, now) if policy else None

    @property
    def must_be_counted(self) -> bool:
        is_a_page = self.is_patient and not self.is_exempt
        return self.origin.budget is not None and is_a_page and self.counted_at is None

    def _by_limits(self, now: float) -> Answer | None:
        """The answer that the user's budget and hours give, if they keep the request back."""
        origin = self.origin
        if denial := self._by_budget():
            self.delay = 0
            return denial
        if (closure := self.closure) is None:
            return None
        needs_no_fetch = origin.rules() is not None and now < origin.valid_until
        if not self.is_patient and (needs_no_fetch or not closure.covers_robots_txt):
            return None
        closed = Suspension(NotNow.CLOSED, now + closure.seconds_left, detail=closure.detail)
        return (
            self.denial(closed, now) if self.given_up else Wait(closed.kind, origin, closed.until)
        )

    def _by_budget(self) -> Denial | None:
        origin = self.origin
        # Until its first lookup, an origin does not know whether the user has cleared the budget.
        if not (origin.budget and self.must_be_counted and origin.has_been_looked_up):
            return None
        return origin.budget.denial(origin.site, self.terms, origin.host.forgotten_at)

    def _exclusion(self) -> Denial | None:
        """A whole queue, or a file of rules, is excluded only with the whole site."""
        if not self.is_queue and self.is_patient and not self.is_exempt:
            return exclusion(self.terms, self.url)
        return exclusion(self.terms, "/") if self.terms.excludes_everything else None

    def _by_extra_file(self, policy: Policy, now: float) -> Answer | None:
        origin, rules = self.origin, self.origin.rules()
        is_unread = rules is not None and rules.extra_file is None
        if not (is_unread and policy.extra_file(origin.terms)):
            return None
        self.allowed = False
        if origin.outage:
            return self._without_rules(now)
        if origin.lookup_began_at is not None:
            return Wait(WaitKind.LOOKUP, origin)
        # The file is fetched in the host's turn, so whatever holds pages up holds it up too.
        if (suspension := self.suspension(now)) and self.given_up:
            return self.denial(suspension, now)
        if suspension and now < suspension.until:
            return Wait(suspension.kind, origin, suspension.until)
        return FETCH_RULES

    def _without_rules(self, now: float) -> Answer:
        origin, outage = self.origin, self.origin.outage
        is_being_fetched = origin.lookup_began_at is not None
        if outage and outage.is_final:
            may_try_again = now >= outage.due_at and not self.given_up
            if not may_try_again:
                return unreachable(origin.site, outage)
        is_put_off = origin.valid_until == -math.inf and now < origin.no_fetch_until
        is_held_up = outage or (is_put_off and self.is_patient and not is_being_fetched)
        if is_held_up and (suspension := self.suspension(now)):
            if self.given_up:
                return self.denial(suspension, now)
            if is_being_fetched or now < suspension.until:
                until = math.inf if is_being_fetched else suspension.until
                return Wait(suspension.kind, origin, until)
        return Wait(WaitKind.LOOKUP, origin) if is_being_fetched else FETCH_RULES

    def _by_suspension(self, now: float) -> Answer | None:
        host, suspension = self.origin.host, self.suspension(now)
        if suspension is None:
            return None
        if suspension.kind in (NotNow.LONG_DELAY, NotNow.STORE) and not self.delay:
            # These two suspensions bind only paced requests, and this agent has no delay.
            return None
        if self.given_up:
            return self.denial(suspension, now)
        if suspension.pause in host.gate.pauses.of_paths:
            return Wait(suspension.kind, suspension.pause, suspension.until)
        if suspension.kind is NotNow.SENT_TOO_OFTEN or not host.is_next(self):
            return Wait(suspension.kind, self)
        subject = host.gate.subject_for(self, self.skips_health)
        return Wait(suspension.kind, subject, suspension.until) if now < suspension.until else None

    # What happens to it

    def waits(self, answer: Answer) -> None:
        origin, self.accepts_expired = self.origin, False
        origin.note_delay(self.delay)
        wait = answer if isinstance(answer, Wait) else None
        if waits_for_rules := answer is FETCH_RULES or (wait and wait.subject is origin):
            origin.waiting[self] = None
        if self.is_queue:
            return
        self.waits_for_turn = wait is not None and not wait.is_suspension
        is_spent = wait is not None and wait.kind is NotNow.SENT_TOO_OFTEN
        waits_for_its_paths = wait is not None and isinstance(wait.subject, Pause)
        # Such a request must not block the line: a fetch may need a turn, and other paths are not
        # paused.
        if waits_for_rules or waits_for_its_paths or is_spent or self.skips_health:
            origin.host.gate.leave(self)
        else:
            origin.host.gate.join(self)

    def rules_found(self, rules: Rules) -> None:
        self.accepts_expired, self.given_up = True, self.given_up and bool(self.origin.outage)
        # The request holds the rules from now on, so that they cannot be evicted first.
        if not self.is_queue:
            self.rules, self.allowed = rules, False

    async def count(self, now: float) -> Denial | Wait | None:
        """Take this request out of its site's budget, or say why that cannot be done."""
        origin = self.origin
        assert origin.budget
        refusal = await origin.budget.count(origin.site, origin.terms, origin.host.forgotten_at)
        self.counted_at = None if refusal else now
        return refusal

    def received(self, size: int) -> None:
        if self.origin.budget and not self.is_exempt:
            self.size += size
            self.origin.budget.received(self.origin.site, size)

    def admit(self, now: float) -> bool:
        """Let the request go, as `decide` allows. False if another goes in its place."""
        self.origin.note_delay(self.delay)
        self.accepts_expired |= (is_admitted := self.origin.host.admit(self, now))
        return is_admitted

    def started(self, now: float, proxy: str | None = None) -> None:
        self.started_at, self.in_flight, self.has_started = now, True, True
        if self.history:
            self.history.sends += 1
        self.origin.host.started(self, now, proxy)

    def not_sent_after_all(self) -> None:
        """Undo `started`, since the request was withdrawn before any byte of it was sent."""
        self.has_started = False
        if self.history:
            self.history.sends -= 1

    def shares_turn(self) -> None:
        self.loads_others = True

    def take_on_delay(self, delay: float) -> None:
        self.delay = delay

    def began_pause(self, seconds: float) -> None:
        self.paused_seconds = seconds

    def answered(self, status: int) -> None:
        if self.status:  # A script's `turn` block may report a second answer.
            self.paused_seconds = 0
        self.status = status
        self.origin.answered(self.started_at)

    def ensure_history(self, retries: int) -> History:
        self.history = self.history or History(self.priority, sends=retries + 1)
        return self.history

    def ended(self, now: float) -> None:
        """The request was answered, or failed, or was never sent."""
        host, was_in_flight, self.in_flight = self.origin.host, self.in_flight, False
        self.origin.waiting.pop(self, None)
        if was_in_flight and self.delay:
            host.space(self.delay, now)
        host.gate.ended(self, was_in_flight)
        if host.health:
            host.changed()


@dataclass(eq=False, slots=True)
class QueueHead(RequestState):
    """Stands for whichever request a site's queue would give next, and so has no URL."""

    is_queue: ClassVar[bool] = True

    # Set for a queue of the requests that this pause of paths holds up.
    paused_paths: str | None = None

    @property
    def pause(self) -> Pause:
        return self.origin.host.gate.pauses.binding(self.paused_paths)

    def dispatched(self) -> Reservation | None:
        """Note a handed-out request. On a paced host, the reservation holds its queues back."""
        host, self.accepts_expired = self.origin.host, False
        is_paced = self.delay or (host.health and host.spaces_starts)
        return host.gate.reserve(self.delay) if is_paced and not self.given_up else None

    def may_send_again(self) -> None:
        """The site has no suspension any more, so the queue is no longer given up."""
        self.given_up = self.skips_health


class FetchState(RequestState):
    """A request for a file of rules. The rules do not apply to it, though their delay does."""

    is_exempt = True

    @property
    def closure(self) -> Closure | None:
        """Hours that come from robots.txt do not bind it, as when another name redirects to it."""
        closure, is_for_robots_txt = self.origin.closure, self.url.endswith("/robots.txt")
        return None if closure and is_for_robots_txt and not closure.covers_robots_txt else closure


def fetch_needs_turn(origin: Origin, url: str, now: float) -> bool:
    """A redirect to a robots.txt needs a turn only on a site with a delay, a pause or hours."""
    is_paused = now < origin.host.gate.pauses.of_host.until
    return bool(origin.delay or is_paused or origin.terms.hours) or not url.endswith("/robots.txt")


def give_up(states: Collection[RequestState]) -> None:
    """The wait has timed out. Deny these requests until their site recovers.

    Those whose host is suspended on a guess are sent instead, as in stock Scrapy.
    """
    for host in {state.origin.host for state in states}:
        host.requests_given_up()
    for state in states:
        state.given_up = state.is_queue or not state.origin.host.spares(state.priority)
        state.origin.host.gate.wake(state)
    for origin in {state.origin for state in states}:
        origin.changed()
