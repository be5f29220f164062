"""One host's health: whether it is failing, which request goes next, and how soon.

It sends no page of its own, holds no response and drops no request. While the host works, each
failure is weighed as evidence. With enough of that, the host is suspended until a probe is served,
or until the crawl stops waiting for it.
"""

import math
import random
from collections.abc import Callable
from functools import partial

from .attempts import LAST_FAILED, Attempt, Failure, History, Probe, Retry
from .checks import CheckResult, RobotsChecks
from .evidence import Evidence
from .pace import FIRST_WAIT_IN_A_BAN, LONGEST_DELAY, LONGEST_SILENCE, Backoff, PaceChange
from .pages import MOST_FAILED_RUNS, FailedPages
from .patience import SCRIPTS_SHORTEST_WAIT, SECONDS_PER_REQUEST, Patience
from .suspension import SAMPLE_SIZE, Suspension

MOST_SENDS, MOST_SENDS_ON_A_GUESS = 20, 10
ENOUGH_FOR_A_JOB = 10  # After a guess, a job keeps a host's requests only if there are this many.
LONE_GROWTH = 4  # A lone request has few sends, so the waits between them grow faster.
JITTER = 0.05
LONGEST_BEFORE_FIRST_RETRY = 10.0
LONGEST_OWN_GAP = 5.0


class Health:
    def __init__(self, max_pause: float, is_script: bool, last_served_at: float) -> None:
        self.backoff: Backoff | None = None
        self.is_pace_shared = True  # A pace that rests on a guess binds only this crawl.
        self.suspension: Suspension | None = None
        self.checks = RobotsChecks()
        self.probe_wanted_at = -math.inf
        self._is_script = is_script
        self._evidence, self._pages = Evidence(), FailedPages(last_served_at)
        self._patience = Patience(max_pause, is_script)
        self._probe: Probe | None = None
        self._fair_retry_at = -math.inf
        self._started_at = -math.inf
        self._gap = 0.0  # Two starts were this far apart, so a shorter wait would change nothing.
        self._changed_at = -math.inf  # Answers to attempts that started earlier are no news.
        self._failed_in_a_row: set[str] = set()  # These pages are at stake.
        self._at_stake = 0
        self._has_stopped_waiting = False  # Until a page is served, errors go as in stock Scrapy.
        self._pace_changes: list[PaceChange] = []

    # What the host's requests must do

    @property
    def next_probe(self) -> Probe | None:
        return (self.suspension and self.suspension.next_of_sample) or self._probe

    @property
    def next_start(self) -> float:
        is_sampling = self.suspension is not None and self.suspension.is_sampling
        if not self.backoff:
            return -math.inf
        if is_sampling:
            return self._started_at + self.backoff.pace
        return max(self.backoff.next_start, self._fair_retry_at)

    @property
    def orders_requests(self) -> bool:
        return bool(self.suspension or self._probe or self.checks.is_running)

    @property
    def is_guessing(self) -> bool:
        """Whether the host is suspended although it has not said "not now"."""
        merely_fails = self.suspension is not None and self.suspension.failure is Failure.ERROR
        return merely_fails and self.checks.result is CheckResult.SERVED

    @property
    def names_times(self) -> bool:
        """Whether the host is waited for by the times that it names, and not by `review`."""
        return self.suspension is not None and self.suspension.failure is Failure.PAUSE

    @property
    def is_kept_by_a_job(self) -> bool:
        return not self.is_guessing or self._at_stake >= ENOUGH_FOR_A_JOB

    @property
    def has_a_limiter(self) -> bool:
        return self._evidence.shows_a_limiter and self._retries_help

    def goes_alone(self, probe: Probe | None, is_last_try: bool) -> bool:
        """Whether other requests wait for this one's answer."""
        if self.suspension:
            return True
        is_first_test = _is_untried(probe) and not self._evidence.shows_broken_sections
        return not self._is_script and (is_first_test or self.waits_to_go_alone(is_last_try))

    def waits_to_go_alone(self, is_last_try: bool) -> bool:
        return is_last_try and self._pages.last_try_goes_alone and not self._is_script

    def take_pace_changes(self) -> list[PaceChange]:
        """The changes that other processes have yet to hear of."""
        changes, self._pace_changes = self._pace_changes, []
        return changes

    # What happens to a request

    def started(self, probe: Probe | None, history: History | None, now: float) -> None:
        if self.suspension:
            self.suspension.probe_started(
                history is not None and history.id in self._failed_in_a_row
            )
        if self._started_at > self._changed_at and not (self.suspension or probe):
            self._gap = now - self._started_at
        self._started_at = now
        if self.suspension or probe is self._probe:
            self._probe = None
        if self.backoff:
            self.backoff.started(now)
            if not (self.suspension or probe or self._has_earned_pace):
                self._patience.delayed(self.backoff.delay)

    def served(
        self, probe: Probe | None, history: History | None, started_at: float, now: float
    ) -> None:
        is_cured = history is not None and history.has_failed_in_this_run
        unserved_seconds = started_at - self._pages.last_served_at
        self._pages.served(started_at, history)
        self.checks.page_served(started_at)
        self._evidence.granted(is_cured)
        if started_at < self._changed_at:
            self._evidence.late_page_served(is_host_failing=self.suspension is not None)
        elif self.suspension:
            is_in_doubt = self.suspension.has_a_retry and not (is_cured or self._retries_help)
            self._recover(started_at, now)
            if is_in_doubt and not self._is_script:
                self._give_retry_a_fair_test(unserved_seconds, now)
        else:
            self._evidence.served(is_probe=_is_untried(probe))
            self._failed_in_a_row.clear()
            self._has_stopped_waiting = False
            self._probe = None if _is_untried(self._probe) else self._probe
        self._patience.served(is_cured)
        self._drop_unpaid_pace(now)

    def failed(self, attempt: Attempt, waiting: Callable[[], int], now: float) -> Retry:
        """`waiting` counts the host's requests that are queued or under way."""
        history, was_suspended = attempt.history, self.suspension is not None
        is_repeated, seems_broken = (
            history.id in self._failed_in_a_row,
            self._pages.seems_broken(attempt, self._evidence.shows_a_limiter),
        )
        self._pages.failed(attempt, was_suspended)
        is_a_guess = attempt.failure is Failure.ERROR or seems_broken
        is_worn_out = attempt.failure is Failure.ERROR and history.failed_runs >= MOST_FAILED_RUNS
        is_at_stake = not is_worn_out and (not seems_broken or attempt.failure is Failure.TOO_MANY)
        is_at_stake &= not (is_a_guess and self._has_stopped_waiting)
        if is_at_stake:
            self._failed_in_a_row.add(history.id)
        had_fair_test = attempt.probe is LAST_FAILED and self._fair_retry_at >= self._changed_at
        if had_fair_test and seems_broken and not was_suspended:
            self._waited_in_vain(now)

        is_news = attempt.started_at >= self._changed_at
        got_past_limiter = seems_broken and self._pages.is_unlike_refusals(attempt)
        if attempt.failure is Failure.LONG_PAUSE:
            self._change_pace(Backoff.forget_recovery, now)
        elif is_news and self.suspension and got_past_limiter and self.suspension.is_for_refusals:
            self._evidence.granted(is_cured=False)
            self._recover(attempt.started_at, now)
            was_suspended = False
        elif is_news and is_at_stake and not was_suspended:
            is_at_stake = self._weigh(attempt, is_a_guess, is_repeated, waiting, now)
        if self.suspension:
            self._wait_longer(self.suspension, attempt, is_news, is_a_guess, seems_broken, now)
        self._drop_unpaid_pace(now)

        is_last_try = attempt.retries_left <= 0
        is_free = is_at_stake and (was_suspended or is_last_try or attempt.probe is LAST_FAILED)
        is_free |= is_last_try and attempt.probe is LAST_FAILED
        is_free |= attempt.failure is Failure.LONG_PAUSE and is_at_stake
        retry = self._decide(attempt, is_free, is_worn_out, is_a_guess)
        has_tries_to_spare = retry is Retry.FREE or attempt.may_be_free or attempt.retries_left > 1
        history.suits_a_probe = has_tries_to_spare and not (seems_broken or is_worn_out)
        if self.suspension and history.suits_a_probe:
            self.suspension.has_a_retry = True
        history.waits_for_next_run = retry is Retry.NEXT_RUN
        if retry is Retry.NEVER or (retry is Retry.USUAL and attempt.retries_left <= 0):
            self._pages.forget(history)
        return retry

    # What happens to the host

    def review(self, waiting: int, in_flight: int, can_check: bool, now: float) -> bool:
        """Follow a suspended host's time. True if robots.txt must be asked for again."""
        suspension = self.suspension
        if not suspension or self.names_times or self.checks.is_running:
            return False
        self._at_stake = at_stake = self._count_at_stake(waiting)
        patience = self._patience.for_a_guess if self.is_guessing else self._patience.for_not_now
        was_overdue = suspension.is_overdue
        suspension.set_patience(patience(at_stake), now)
        has_sampled = was_overdue or suspension.is_sampling
        is_time_up = suspension.is_time_up and not has_sampled
        if can_check and self.checks.is_due(suspension.began_at, is_time_up, now):
            return True
        if self._is_script and self.is_guessing and suspension.is_time_up:
            self.stop_waiting(now)
        elif suspension.is_time_up and in_flight:
            suspension.is_overdue = was_overdue
        elif suspension.is_time_up and not suspension.is_sampling:
            size = SAMPLE_SIZE if self.checks.result is CheckResult.SERVED else 1
            suspension.sample_or_end(waiting, len(self._failed_in_a_row), size)
        return False

    def stop_waiting(self, now: float) -> None:
        """The crawl goes on as in stock Scrapy."""
        self._end_suspension(now)
        self._has_stopped_waiting = True
        self._change_pace(Backoff.forget_refusals, now)
        if not self.has_a_limiter:
            self._change_pace(Backoff.forget_pace, now)

    def adopt(self, backoff: Backoff, now: float) -> None:
        """Take on the pace that all processes have learned together."""
        self.backoff, self.is_pace_shared = backoff, True
        if backoff.refusals:
            if not self.suspension:
                self.suspension = Suspension(now)
                self.suspension.failure = Failure.TOO_MANY
            self._changed_at = max(self._changed_at, backoff.refused_at)
        elif self.suspension:
            self._end_suspension(now)

    def forget_recovery(self, now: float) -> None:
        self._change_pace(Backoff.forget_recovery, now)

    def forget_lapsed_pace(self, now: float) -> None:
        if self.backoff and self.backoff.has_lapsed(now):
            self.backoff = self.suspension = self._probe = None
            self._failed_in_a_row.clear()

    # The steps of those events

    @property
    def _retries_help(self) -> bool:
        return self._pages.retries_help(self._evidence.shows_a_limiter)

    @property
    def _has_earned_pace(self) -> bool:
        return self.is_pace_shared or self._retries_help

    def _count_at_stake(self, waiting: int) -> int:
        broken = self._pages.count_broken(self._evidence.shows_a_limiter)
        return max(waiting - broken, len(self._failed_in_a_row))

    def _weigh(
        self,
        attempt: Attempt,
        is_a_guess: bool,
        is_repeated: bool,
        waiting: Callable[[], int],
        now: float,
    ) -> bool:
        """Suspend the host or probe it, if that is due. False if no time is left to wait."""
        self._evidence.failed(
            says_so=attempt.failure is not Failure.ERROR,
            is_test=is_repeated or _is_untried(attempt.probe),
            got_past_limiter=self._pages.is_unlike_refusals(attempt),
        )
        if self._evidence.is_conclusive or attempt.failure is Failure.BAN:
            self._at_stake = self._count_at_stake(waiting())
            is_worth_a_sample = self._at_stake >= ENOUGH_FOR_A_JOB and not self._is_script
            if is_a_guess and not (
                is_worth_a_sample or self._patience.allows_a_guess(self._at_stake)
            ):
                return False
            self.suspension, self._has_stopped_waiting = Suspension(now), False
        elif self._evidence.calls_for_a_probe():
            self._probe, self.probe_wanted_at = Probe(1, attempt.history.priority), now
        return True

    def _wait_longer(
        self,
        suspension: Suspension,
        attempt: Attempt,
        is_news: bool,
        is_a_guess: bool,
        seems_broken: bool,
        now: float,
    ) -> None:
        suspension.note_failure(attempt, now)
        if attempt.failure is Failure.LONG_PAUSE:
            return
        self._evidence.refused()
        self._pages.refused(attempt)
        is_lone = len(self._failed_in_a_row) <= 1
        if is_news:
            self._changed_at = now
            if attempt.failure is Failure.ERROR or not seems_broken:
                suspension.failure = attempt.failure
                suspension.is_for_refusals = not self._pages.is_unlike_refusals(attempt)
            self._share_pace(suspension.failure in (Failure.TOO_MANY, Failure.PAUSE), now)
            # Requests of a lower priority wait only as long as the failed ones are worth.
            own_seconds = SECONDS_PER_REQUEST * len(self._failed_in_a_row)
            has_had_its_time = suspension.seconds(now) >= own_seconds
            lowest = -math.inf if has_had_its_time else attempt.history.priority
            self._probe = suspension.choose_probe(lowest)
        if suspension.is_time_up or not suspension.is_for_refusals:  # Such a wait shows no pace.
            self._change_pace(Backoff.forget_recovery, now)
        if suspension.is_sampling and self.backoff:
            return
        is_about_us = 400 <= attempt.status < 500
        shortest, longest = suspension.limits_of_wait(is_about_us, now)
        shortest = max(shortest, min(self._gap, LONGEST_OWN_GAP))
        if attempt.failure is Failure.BAN:
            shortest = max(shortest, FIRST_WAIT_IN_A_BAN)
        elif is_a_guess and self._is_script:
            shortest = max(shortest, SCRIPTS_SHORTEST_WAIT)
        elif is_a_guess and is_lone and self.backoff and self.backoff.refusals:
            shortest, longest = max(shortest, LONE_GROWTH * self.backoff.wait), LONGEST_SILENCE
        refused = partial(
            Backoff.refused,
            seconds_in_flight=now - attempt.started_at,
            is_limit=is_about_us,
            named=attempt.failure is Failure.PAUSE,
            failed_before=max(self._evidence.failures - 1, 0),
            noise=self._evidence.noise,
            least_wait=shortest,
            longest_wait=longest,
            jitter=random.uniform(1 - JITTER * (shortest < LONGEST_SILENCE), 1 + JITTER),
        )
        self.backoff = self.backoff or Backoff()
        self._change_pace(refused, now)

    def _decide(
        self, attempt: Attempt, is_free: bool, is_worn_out: bool, is_a_guess: bool
    ) -> Retry:
        history = attempt.history
        if is_worn_out and history.failed_runs > attempt.retries_allowed:
            return Retry.NEVER
        if not (is_free and attempt.may_be_free):
            return Retry.USUAL
        is_one_of_several = self.suspension is not None and len(self._failed_in_a_row) > 1
        rests_on_a_guess = self.is_guessing if self.suspension else is_a_guess
        most = MOST_SENDS_ON_A_GUESS if rests_on_a_guess and not is_one_of_several else MOST_SENDS
        retries_left = max(attempt.retries_left, 0)
        if history.sends + retries_left < most:
            return Retry.FREE
        is_kept = self.is_kept_by_a_job if self.suspension else not is_a_guess
        stays = is_kept and attempt.can_stay_in_job and not retries_left
        return Retry.NEXT_RUN if stays else Retry.USUAL

    def _recover(self, started_at: float, now: float) -> None:
        assert self.backoff
        was_noise = self._evidence.recovered(self.backoff)
        self._end_suspension(now)
        self._probe = LAST_FAILED  # Its answer shows whether waiting has helped.
        self._change_pace(partial(Backoff.served, seconds_in_flight=now - started_at), now)
        is_too_slow_for_a_guess = self._is_script and self.backoff.delay > SCRIPTS_SHORTEST_WAIT
        if was_noise or (is_too_slow_for_a_guess and not self.is_pace_shared):
            self._change_pace(Backoff.forget_pace, now)

    def _give_retry_a_fair_test(self, unserved_seconds: float, now: float) -> None:
        """A limiter may have just granted its only request, and need as long again for the next."""
        longest = LONGEST_DELAY if self._evidence.waits_in_vain else LONGEST_BEFORE_FIRST_RETRY
        seconds = min(
            1.5 * min(unserved_seconds, self._patience.last_wait + LONGEST_OWN_GAP), longest
        )
        seconds = min(seconds, self._patience.for_a_guess(self._at_stake))
        self._fair_retry_at = now + seconds
        self._patience.delayed(seconds)

    def _end_suspension(self, now: float) -> None:
        if self.suspension:
            seconds, is_time_up = self.suspension.seconds(now), self.suspension.is_time_up
            self._patience.waited(seconds, self.is_guessing, is_time_up)
        self.suspension = self._probe = None
        self._changed_at = now
        self._failed_in_a_row.clear()
        self._evidence.start_anew()

    def _waited_in_vain(self, now: float) -> None:
        if self._evidence.waited_in_vain():
            self._change_pace(Backoff.forget_pace, now)

    def _drop_unpaid_pace(self, now: float) -> None:
        is_slowed = self.backoff and self.backoff.delay and not self.orders_requests
        if is_slowed and self._patience.is_used_up and not self._has_earned_pace:
            self._change_pace(Backoff.forget_pace, now)

    def _share_pace(self, is_shared: bool, now: float) -> None:
        if is_shared and not self.is_pace_shared and self.backoff and self.backoff.delay:
            # The stores have not followed this pace, so they are given all of it.
            self._pace_changes.append(partial(Backoff.become, other=self.backoff.shifted(-now)))
        self.is_pace_shared = is_shared

    def _change_pace(self, change: PaceChange, now: float) -> None:
        if self.backoff:
            change(self.backoff, now)
            self._pace_changes.append(change)


def _is_untried(probe: Probe | None) -> bool:
    return probe is not None and probe is not LAST_FAILED
