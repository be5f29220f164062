"""The states of a host whose pages have begun to fail, and the events that move it between them.

docs/development.md has the diagram. A test is a control, or a request that stands in for one.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from .evidence import LONG_RUN, Evidence
from .pages import SERVED_FOR_A_VERDICT, Pages
from .tries import Failure, Fate, Role, Try

FIRST_RUN, LONGEST_RUN = 3, 24  # A test follows this many failures in a row.
BAN_HIDDEN_SECONDS = 30.0


class State(Enum):
    WORKING = auto()
    TESTING = auto()  # A test goes next.
    REFUSING = auto()
    LAST_CONTROL = auto()  # It still refuses, and its time is up.
    LAST_ROUND = auto()  # The last control was served, so each request gets one try.
    LAST_TRY = auto()  # The same for a single request, which fails as in stock if this does.


@dataclass(eq=False, slots=True)
class Judge:
    state: State = State.WORKING
    needs_proof: bool = False  # A script waits only if its host says so, or fails a control.
    changed_at: float = -math.inf  # An answer to a request that began earlier is no news.
    refusing_since: float = math.inf
    run: int = 0  # These failures came in a row. Late answers during refusals count against it.
    run_needed: int = FIRST_RUN
    last_failure: Failure | None = None  # It is None once a page has been served.
    is_controls_turn: bool = False
    round_left: int = 0  # The last round has a try for this many more requests.
    evidence: Evidence = field(default_factory=Evidence)
    pages: Pages = field(default_factory=Pages)

    @property
    def is_refusing(self) -> bool:
        return self.state in (State.REFUSING, State.LAST_CONTROL)

    @property
    def retries_help(self) -> bool:
        return self.pages.are_often_cured or self.evidence.shows_a_limiter

    @property
    def has_broken_pages(self) -> bool:
        """Whether tests have been served lately, in the middle of runs of failures."""
        return self.run_needed > FIRST_RUN

    @property
    def holds_others_back(self) -> bool:
        """Once tests are being served, the crawl goes on beside them."""
        return self.is_refusing or (self.state is State.TESTING and not self.has_broken_pages)

    @property
    def tests_errors(self) -> bool:
        return not self.is_refusing and self.last_failure is Failure.ERROR

    @property
    def _has_refused(self) -> bool:
        return self.refusing_since < math.inf

    def delay_cures_nothing(self, failed: Try) -> bool:
        """Whether pages keep failing. Under a known limit, only new ones that passed it count."""
        has_passed = self.pages.is_unlike_refusals(failed) and not failed.is_retry
        return self.run >= LONG_RUN and (has_passed or self.pages.refuses_with is None)

    def wants_control(self, is_live: bool, has_stand_in: bool) -> bool:
        if self.state is State.TESTING:
            return is_live or not has_stand_in
        if self.state is State.REFUSING:
            is_taken_at_its_word = self.last_failure is Failure.TOO_MANY
            return is_live and self.is_controls_turn and not is_taken_at_its_word
        return self.state is State.LAST_CONTROL

    def ban_shows_at(self) -> float:
        """From when 403s reach the spider, which may have to log in again."""
        is_ban = self.is_refusing and self.last_failure is Failure.FORBIDDEN
        return self.refusing_since + BAN_HIDDEN_SECONDS if is_ban else math.inf

    def failed(self, one: Try, now: float) -> bool:
        """Take in a failure, and give its page a fate. True if it is a refusal."""
        was_refusing = self.is_refusing
        self.pages.note_failure(one, now)
        self.evidence.count(one)
        is_news = one.started_at >= self.changed_at and one.failure is not Failure.LONG_PAUSE
        self.run += is_news or was_refusing
        if is_news:
            self._move_after_failure(one, now)
        if one.may_be_resent:
            one.fate = self._fate_of(one, was_refusing, now)
        if one.fate is Fate.HELD:
            self.pages.held.append(one)
        return self.is_refusing

    def served(self, one: Try, now: float) -> bool:
        """Take in an answer that is no failure. True if it ends the host's refusals."""
        self.pages.note_served(one)
        self.evidence.count(one)
        if one.started_at < self.changed_at:
            self.run -= self.is_refusing
            return False
        if self.state is State.LAST_CONTROL and one.role is Role.CONTROL:
            self._begin_last_round(now)
            return False
        if self.is_refusing:
            if one.is_live:
                self.recover(now)
            if one.role is not Role.CONTROL:
                self.run_needed = FIRST_RUN
            return one.is_live
        if self.state is State.LAST_ROUND and self.pages.served_in_a_row < SERVED_FOR_A_VERDICT:
            self.round_left -= 1  # It is a sound page among broken ones.
            return False
        self._move_after_serving(one)
        # Where a wait has been needed before, a cache's answer does not show that none is now.
        self.pages.give_verdicts(one, has_proof=one.is_live or not self._has_refused)
        return False

    def refuse(self, now: float) -> None:
        self.state, self.is_controls_turn = State.REFUSING, False
        self.changed_at = self.refusing_since = now
        for one in self.pages.held:
            if one.failure is not Failure.FORBIDDEN:
                one.fate = Fate.FREE_TRY

    def hear_of_refusal(self, refused_at: float) -> None:
        """Another process may have been refused."""
        if not self.is_refusing:
            self.refuse(refused_at)
        self.changed_at = max(self.changed_at, refused_at)

    def recover(self, now: float) -> None:
        self.state, self.changed_at, self.run, self.last_failure = State.WORKING, now, 0, None
        self.evidence.clear()
        for one in self.pages.held:
            one.fate = Fate.FREE_TRY

    def time_is_up(self, requests: int, has_control: bool, now: float) -> None:
        if self.state is not State.REFUSING:
            return
        self.round_left = requests
        if has_control:
            self.state = State.LAST_CONTROL
        elif requests == 1:
            self._begin_last_round(now)

    def cannot_test(self, has_served: bool) -> None:
        """Only held pages are left, and there is no control."""
        is_lone_page = not has_served and len(self.pages.failing) == 1
        for one in self.pages.held:
            if self.is_refusing:
                one.fate = Fate.FREE_TRY
            elif is_lone_page:
                one.fate = Fate.AS_USUAL
            else:
                self.pages.give_verdict(one, has_proof=not self._has_refused)

    def _begin_last_round(self, now: float) -> None:
        self.recover(now)
        self.state = State.LAST_TRY if self.round_left == 1 else State.LAST_ROUND

    def _move_after_serving(self, one: Try) -> None:
        was_testing, run = self.state is State.TESTING, self.run
        self.state, self.run = State.WORKING, 0
        if one.role is Role.PAGE:
            # A section ends only once, but a limiter's runs may each end before a test can go.
            may_be_a_limiter = self._has_refused and not self.pages.not_cured
            if was_testing and may_be_a_limiter and self.last_failure is Failure.ERROR:
                self.evidence.run_ended_untested(run)
            self.run_needed, self.last_failure = max(self.run_needed - 1, FIRST_RUN), None
            self.evidence.page_served()
        elif not one.is_live:
            self.run = self.run_needed - LONGEST_RUN  # Another would show as little.
        else:
            self.evidence.test_served()
            if was_testing:
                self.run_needed = min(2 * self.run_needed, LONGEST_RUN)

    def _move_after_failure(self, one: Try, now: float) -> None:
        begins_a_run, self.last_failure = self.last_failure is None, one.failure
        if self.is_refusing:
            self.state, self.is_controls_turn = State.REFUSING, one.role is not Role.CONTROL
            self.changed_at = now
            is_no_ban = one.failure is not Failure.FORBIDDEN
            if is_no_ban and now >= self.refusing_since + BAN_HIDDEN_SECONDS:
                for held in self.pages.held:
                    held.fate = Fate.FREE_TRY
        elif self.state is State.LAST_ROUND:
            self.round_left -= 1
            if self.round_left <= 0 and one.is_retry:  # Untried requests go first.
                self.refuse(now)
        elif self.state is State.LAST_TRY:
            if one.tries_left <= 0:
                self.state = State.WORKING
            one.may_be_resent = False
        else:
            self._weigh(one, begins_a_run)
            self._suspect(one, now)

    def _suspect(self, one: Try, now: float) -> None:
        is_plain_failure = one.failure is Failure.ERROR and not self._is_a_test(one)
        is_overruled_by_tests = is_plain_failure and self.has_broken_pages
        is_suspect = self.evidence.shows_refusals or self.run >= self.run_needed
        is_proof = one.role is Role.CONTROL or one.failure in (Failure.TOO_MANY, Failure.NOT_NOW)
        is_unproved = is_overruled_by_tests or (self.needs_proof and not is_proof)
        if self.evidence.shows_refusals and not is_unproved:
            self.refuse(now)
        elif is_suspect and one.failure is not Failure.TOO_MANY:
            self.state = State.TESTING

    def _is_a_test(self, one: Try) -> bool:
        return one.role is not Role.PAGE or self.pages.is_kept(one)

    def _weigh(self, one: Try, begins_a_run: bool) -> None:
        self.pages.not_cured += one.rounds > 0
        if self.pages.is_unlike_refusals(one) and not self._is_a_test(one):
            self.evidence.page_got_past_limit()
            return
        self.evidence.failures += 1
        if self._is_a_test(one):
            self.evidence.test_failed()
            return
        says_so = one.failure in (Failure.TOO_MANY, Failure.NOT_NOW)
        may_be_sound = self.retries_help and self.pages.not_cured <= FIRST_RUN
        may_be_broken = one.rounds and not may_be_sound
        may_be_its_own = may_be_broken or one.failure is Failure.FORBIDDEN
        # The rest of a run may be a broken section, which a test will show.
        if (begins_a_run or says_so) and not may_be_its_own:
            self.evidence.page_failed(says_so)

    def _fate_of(self, one: Try, was_refusing: bool, now: float) -> Fate:
        if self.pages.has_failed_too_often(one):
            return Fate.AS_USUAL
        if self.is_refusing and one.failure is Failure.FORBIDDEN:
            return Fate.HELD if now < self.ban_shows_at() else Fate.AS_USUAL
        if was_refusing or one.is_free or self.state is State.LAST_ROUND:
            return Fate.FREE_TRY
        if self.is_refusing:
            return Fate.AS_USUAL if one.tries_left > 0 else Fate.SPARE_TRY
        if self.pages.is_unlike_refusals(one):
            return self.pages.fate_of(one, retries_help=self.pages.are_often_cured)
        return self.pages.fate_of(one, self.retries_help)
