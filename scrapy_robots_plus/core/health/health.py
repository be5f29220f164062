"""One host's health: whether it is failing, which request goes next, and how soon.

It sends no page of its own, holds no response and drops no request. While the host works, each
failure is weighed as evidence. With enough of that, the host is suspended until a probe is served,
or until the crawl stops waiting for it.
"""

import math
import random
from functools import partial

from ...settings import Config
from .attempts import LAST_FAILED, Attempt, Failure, History, Probe, Retry
from .checks import CheckResult, RobotsChecks
from .evidence import Evidence
from .learned_pace import LearnedPace
from .pace import FIRST_WAIT_IN_A_BAN, LONGEST_DELAY, LONGEST_SILENCE, Backoff
from .pages import MOST_FAILED_RUNS, FailedPages
from .patience import SCRIPTS_SHORTEST_WAIT, SECONDS_PER_REQUEST, Patience
from .probing import SAMPLE_SIZE, Probing
from .rest import LONG_RESTS, Rest

ENOUGH_FOR_A_JOB = 10  # After a guess, a job keeps a host's requests only if there are this many.
LONE_GROWTH = 4  # A lone request has few sends, so the waits between them grow faster.
JITTER = 0.05
LONGEST_BEFORE_FIRST_RETRY = 10.0
LONGEST_OWN_GAP = 5.0


class Health:
    def __init__(self, config: Config, last_served_at: float) -> None:
        self.pace = LearnedPace()
        self.probing: Probing | None = None
        self.checks = RobotsChecks()
        self.probe_wanted_at = -math.inf
        self._is_script = config.is_script
        self._evidence, self._pages = Evidence(), FailedPages(last_served_at)
        self._patience = Patience(config)
        self._probe: Probe | None = None
        self._rest = Rest()
        self._has_retried_in_vain = False  # The retry that follows a recovery has failed.
        self._started_at = -math.inf
        # The usual gap between two starts. A shorter wait would not slow the crawl.
        self._gap = 0.0
        # The latest suspension, refusal or recovery. Older attempts say nothing new.
        self._changed_at = -math.inf
        # The ids of the pages that have failed since one was last served.
        self._failed_in_a_row: set[str] = set()
        self._at_stake = 0
        self._has_stopped_waiting = False  # Until a page is served, errors go as in stock Scrapy.

    # What the host's requests must do

    @property
    def backoff(self) -> Backoff | None:
        return self.pace.backoff

    @property
    def next_probe(self) -> Probe | None:
        return (self.probing and self.probing.next_of_sample) or self._probe

    @property
    def next_start(self) -> float:
        is_sampling = self.probing is not None and self.probing.is_sampling
        if not self.backoff:
            return self._rest.until
        if is_sampling:
            return self._started_at + self.backoff.pace
        return max(self.backoff.next_start, self._rest.until)

    @property
    def orders_requests(self) -> bool:
        is_resting = self._started_at < self._rest.until
        return bool(self.probing or self._probe or self.checks.is_running or is_resting)

    @property
    def is_guessing(self) -> bool:
        """Whether the host is suspended although it has not said "not now"."""
        merely_fails = self.probing is not None and self.probing.failure is Failure.ERROR
        return merely_fails and self.checks.result is CheckResult.SERVED

    @property
    def has_had_its_wait(self) -> bool:
        """Whether the wait on a guess is over, although the crawl still has other work."""
        return self.probing is not None and self.probing.is_overdue and self.is_guessing

    @property
    def names_times(self) -> bool:
        """Whether the host is waited for by the times that it names, and not by `review`."""
        return self.probing is not None and self.probing.failure is Failure.PAUSE

    @property
    def is_kept_by_a_job(self) -> bool:
        return not self.is_guessing or self._at_stake >= ENOUGH_FOR_A_JOB

    @property
    def has_a_limiter(self) -> bool:
        return self._evidence.shows_a_limiter and self._retries_help

    def goes_alone(self, probe: Probe | None, is_last_try: bool) -> bool:
        """Whether other requests wait for this one's answer."""
        if self.probing or (is_last_try and self._rest.awaits_a_last_try):
            return True
        is_first_test = _is_untried(probe) and not self._evidence.shows_broken_sections
        return not self._is_script and (is_first_test or self.waits_to_go_alone(is_last_try))

    def waits_to_go_alone(self, is_last_try: bool) -> bool:
        return is_last_try and self._pages.last_try_goes_alone and not self._is_script

    # What happens to a request

    def puts_off_last_try(self, history: History, now: float) -> bool:
        """Begin a rest, if an unseen limiter could refuse this try and others too."""
        pages, rest = self._pages, self._rest
        if self._is_script or not pages.may_hide_a_limiter(history, self._evidence.shows_a_limiter):
            return False
        if not self._patience.has_time_for(sum(LONG_RESTS), now):
            return False
        if not rest.begin_before_last_tries(pages.count, pages.served_count, self._started_at):
            return False
        self.pace.change(Backoff.forget_recovery, now)  # The rest is no part of a limiter's pace.
        return True

    def started(self, probe: Probe | None, history: History | None, now: float) -> None:
        if self.probing:
            self.probing.probe_started(history is not None and history.id in self._failed_in_a_row)
        if self._started_at > self._changed_at and not (self.probing or probe):
            self._gap = now - self._started_at
        self._started_at = now
        self._rest.started(history)
        if self.probing or probe is self._probe:
            self._probe = None
        if self.backoff:
            self.backoff.started(now)
            if not (self.probing or probe or self._has_earned_pace):
                self._patience.delayed(self.backoff.delay)

    def served(
        self, probe: Probe | None, history: History | None, started_at: float, now: float
    ) -> None:
        is_cured = history is not None and history.has_failed_in_this_run
        unserved_seconds = started_at - self._pages.last_served_at
        self._pages.served(started_at, history)
        self.checks.page_served(started_at)
        self._evidence.granted(is_cured)
        if self._rest.served(history):
            self._evidence.limiter_found()
        if started_at < self._changed_at:
            self._evidence.late_page_served(is_host_failing=self.probing is not None)
        elif self.probing:
            may_be_a_limiter = self.probing.has_a_retry and self.probing.has_had_an_answer
            is_in_doubt = may_be_a_limiter and not (is_cured or self._retries_help)
            # A retry that gets 429 costs no try, so the first retry need not wait.
            is_cheap = self.probing.failure is Failure.TOO_MANY and not self._has_retried_in_vain
            self._recover(started_at, now)
            if is_in_doubt and not (is_cheap or self._is_script):
                self._rest_before_first_retry(unserved_seconds, now)
        else:
            self._evidence.served(is_probe=_is_untried(probe))
            self._failed_in_a_row.clear()
            self._probe = None if _is_untried(self._probe) else self._probe
        self._has_stopped_waiting = False
        self._patience.served(is_cured)
        self._drop_unpaid_pace(now)

    def failed(self, attempt: Attempt, waiting: int, now: float) -> Retry:
        """Weigh a failure and decide on its retry.

        `waiting` counts the host's unfinished requests.
        """
        history = attempt.history
        self._examine(attempt, waiting)
        follows_a_rest = attempt.probe is LAST_FAILED and self._rest.until >= self._changed_at
        self._has_retried_in_vain |= attempt.probe is LAST_FAILED and not self.probing
        if follows_a_rest and attempt.seems_broken and not self.probing:
            self._waited_in_vain(now)

        if attempt.failure is Failure.LONG_PAUSE:
            self.pace.change(Backoff.forget_recovery, now)
        elif attempt.is_news and self.probing and self._has_stopped_waiting and attempt.is_a_guess:
            # The host is suspended for another page's "not now". This error earns no new wait.
            self.stop_waiting(now)
        elif attempt.is_news and self._got_past_limiter(attempt):
            self._evidence.granted(is_cured=False)
            self._recover(attempt.started_at, now)
            attempt.was_suspended = False
        elif attempt.is_news and attempt.is_at_stake and not self.probing:
            self._weigh(attempt, waiting, now)
        if self.probing:
            self.probing.note_failure(attempt, now)
            self.probing.has_a_retry |= attempt.suits_a_probe
        if self.probing and attempt.failure is not Failure.LONG_PAUSE:
            self._choose_next_probe(self.probing, attempt, now)
            self._wait_longer(self.probing, attempt, now)
        self._drop_unpaid_pace(now)

        if self.probing:
            retry = attempt.decide(self.is_guessing, self.is_kept_by_a_job)
        else:
            retry = attempt.decide(attempt.is_a_guess, is_kept_by_a_job=not attempt.is_a_guess)
        # A probe from the end of the queue may be broken by itself, so its retry would prove
        # nothing.
        history.suits_a_probe = attempt.suits_a_probe and not attempt.is_from_far_end
        history.waits_for_next_run = retry is Retry.NEXT_RUN
        if retry is Retry.NEVER or (retry is Retry.USUAL and attempt.retries_left <= 0):
            self._pages.forget(history)
        return retry

    # What happens to the host

    def review(
        self, waiting: int, seconds_each: float, in_flight: int, can_check: bool, now: float
    ) -> bool:
        """Follow a suspended host's time. True if robots.txt must be asked for again."""
        probing = self.probing
        if not probing or self.names_times or self.checks.is_running:
            return False
        self._at_stake = at_stake = self._count_at_stake(waiting)
        if self.is_guessing:
            seconds = self._patience.for_a_guess(at_stake, now)
        else:
            seconds = self._patience.for_not_now(
                at_stake * seconds_each, probing.said_not_now_after or 0
            )
        was_overdue = probing.is_overdue
        probing.set_patience(seconds, now)
        has_sampled = was_overdue or probing.is_sampling
        is_time_up = probing.is_time_up and not has_sampled
        if can_check and self.checks.is_due(probing.began_at, probing.deadline, is_time_up, now):
            return True
        if self._is_script and self.is_guessing and probing.is_time_up:
            self.stop_waiting(now)
        elif probing.is_time_up and in_flight:
            probing.is_overdue = was_overdue
        elif probing.is_time_up and not probing.is_sampling:
            is_affordable = not self.is_guessing or self._patience.has_time_for_a_sample(now)
            size = SAMPLE_SIZE if self.checks.result is CheckResult.SERVED and is_affordable else 1
            probing.sample_or_end(waiting, len(self._failed_in_a_row), size)
        return False

    def stop_waiting(self, now: float) -> None:
        """The crawl goes on as in stock Scrapy."""
        self._end_probing(now)
        self._has_stopped_waiting = True
        self.pace.change(Backoff.forget_refusals, now)
        if not self.has_a_limiter:
            self.pace.change(Backoff.forget_pace, now)

    def adopt(self, backoff: Backoff, now: float) -> None:
        """Take on the pace that all processes have learned together."""
        if self.backoff and backoff.granted > self.backoff.granted:
            self._evidence.others_have_sent()
        self.pace.backoff, self.pace.is_shared = backoff, True
        if backoff.refusals:
            if not self.probing:
                self.probing = Probing(now)
                self.probing.failure = Failure.TOO_MANY
            self._changed_at = max(self._changed_at, backoff.refused_at)
        elif self.probing:
            self._end_probing(now)

    def forget_lapsed_pace(self, now: float) -> None:
        if self.backoff and self.backoff.has_lapsed(now):
            self.pace.backoff = self.probing = self._probe = None
            self._failed_in_a_row.clear()

    # The steps of those events

    @property
    def _retries_help(self) -> bool:
        return self._pages.retries_help(self._evidence.shows_a_limiter)

    @property
    def _has_earned_pace(self) -> bool:
        return self.pace.is_shared or self._retries_help

    def _count_at_stake(self, waiting: int) -> int:
        broken = self._pages.count_broken(self._evidence.shows_a_limiter)
        return max(waiting - broken, len(self._failed_in_a_row))

    def _examine(self, attempt: Attempt, waiting: int) -> None:
        """Note a failed page, and add to its attempt what is known of it."""
        history, in_a_row = attempt.history, self._failed_in_a_row
        is_out_of_order = bool(attempt.probe and attempt.probe.position)
        attempt.is_from_far_end = is_out_of_order and not history.has_failed_in_this_run
        attempt.is_news = attempt.started_at >= self._changed_at
        attempt.was_suspended = self.probing is not None
        attempt.is_repeated = history.id in in_a_row
        attempt.is_lone = waiting <= 1 or in_a_row <= {history.id}
        attempt.seems_broken = self._pages.seems_broken(attempt, self._evidence.shows_a_limiter)
        self._pages.failed(attempt)
        may_be_its_own = attempt.failure is Failure.ERROR or self._pages.last_served_at > -math.inf
        attempt.is_worn_out = may_be_its_own and history.failed_runs >= MOST_FAILED_RUNS
        is_broken_for_good = attempt.seems_broken and attempt.failure is not Failure.TOO_MANY
        is_waiting_useless = self._has_stopped_waiting or self._pages.fail_only_once
        goes_as_in_stock = attempt.is_a_guess and is_waiting_useless
        attempt.is_at_stake = not (attempt.is_worn_out or is_broken_for_good or goes_as_in_stock)
        if attempt.is_at_stake:
            in_a_row.add(history.id)

    def _got_past_limiter(self, attempt: Attempt) -> bool:
        """Whether a probe has failed only by itself, and so shows that the host has recovered."""
        waits_for_limiter = self.probing is not None and self.probing.is_for_refusals
        may_be_broken = attempt.seems_broken or attempt.is_from_far_end
        return waits_for_limiter and may_be_broken and self._pages.is_unlike_refusals(attempt)

    def _weigh(self, attempt: Attempt, waiting: int, now: float) -> None:
        """Suspend the host or probe it, if that is due."""
        self._evidence.failed(
            says_so=attempt.failure is not Failure.ERROR,
            is_test=attempt.is_repeated or _is_untried(attempt.probe),
            got_past_limiter=self._pages.is_unlike_refusals(attempt),
        )
        if self._evidence.is_conclusive or attempt.failure is Failure.BAN:
            self._at_stake = self._count_at_stake(waiting)
            is_worth_a_sample = self._at_stake >= ENOUGH_FOR_A_JOB and not self._is_script
            has_time_left = self._patience.allows_a_guess(self._at_stake, now)
            if is_worth_a_sample or has_time_left or not attempt.is_a_guess:
                self.probing = Probing(now)
            else:
                attempt.is_at_stake = False
        elif self._evidence.calls_for_a_probe():
            self._probe, self.probe_wanted_at = Probe(1, attempt.history.priority), now

    def _choose_next_probe(self, probing: Probing, attempt: Attempt, now: float) -> None:
        self._evidence.refused()
        self._pages.refused(attempt)
        if not attempt.is_news:
            return
        self._changed_at = now
        if attempt.failure is Failure.ERROR or not attempt.seems_broken:
            probing.set_failure(attempt.failure, now)
            probing.is_for_refusals = not self._pages.is_unlike_refusals(attempt)
        elif (self.names_times or attempt.is_lone) and attempt.failure is not Failure.PAUSE:
            probing.failure = Failure.ERROR
        self.pace.share(probing.failure in (Failure.TOO_MANY, Failure.PAUSE), now)
        # Lower priorities are held back only as long as the failed requests are worth waiting for.
        own_seconds = SECONDS_PER_REQUEST * len(self._failed_in_a_row)
        has_had_its_time = probing.seconds(now) >= own_seconds
        lowest_priority = -math.inf if has_had_its_time else attempt.history.priority
        self._probe = probing.choose_probe(lowest_priority)

    def _wait_longer(self, probing: Probing, attempt: Attempt, now: float) -> None:
        # The length of this wait says nothing about a limiter's pace.
        if probing.is_time_up or not probing.is_for_refusals:
            self.pace.change(Backoff.forget_recovery, now)
        if probing.is_sampling and self.backoff:
            return
        backoff = self.pace.backoff = self.backoff or Backoff()
        is_about_us = 400 <= attempt.status < 500
        shortest, longest = probing.limits_of_wait(is_about_us, now)
        shortest = max(shortest, min(self._gap, LONGEST_OWN_GAP))
        if attempt.failure is Failure.BAN:
            shortest = max(shortest, FIRST_WAIT_IN_A_BAN)
        elif attempt.is_a_guess and self._is_script:
            shortest = max(shortest, SCRIPTS_SHORTEST_WAIT)
        elif attempt.is_a_guess and attempt.is_lone and backoff.refusals:
            shortest, longest = max(shortest, LONE_GROWTH * backoff.wait), LONGEST_SILENCE
        least_jitter = 1 - JITTER if shortest < LONGEST_SILENCE else 1
        refused = partial(
            Backoff.refused,
            seconds_in_flight=now - attempt.started_at,
            is_limit=is_about_us,
            named=attempt.failure is Failure.PAUSE,
            failed_before=max(self._evidence.failures - 1, 0),
            noise=self._evidence.noise,
            least_wait=shortest,
            longest_wait=longest,
            jitter=random.uniform(least_jitter, 1 + JITTER),
        )
        self.pace.change(refused, now)

    def _recover(self, started_at: float, now: float) -> None:
        assert self.backoff
        was_noise = self._evidence.recovered(self.backoff)
        self._end_probing(now)
        # The retry of the last failed page shows whether waiting has helped.
        self._probe = LAST_FAILED
        self.pace.change(partial(Backoff.served, seconds_in_flight=now - started_at), now)
        is_too_slow_for_a_guess = self._is_script and self.backoff.delay > SCRIPTS_SHORTEST_WAIT
        if was_noise or (is_too_slow_for_a_guess and not self.pace.is_shared):
            self.pace.change(Backoff.forget_pace, now)

    def _rest_before_first_retry(self, unserved_seconds: float, now: float) -> None:
        """Delay the first retry, since a limiter may have just granted its only request."""
        longest = LONGEST_DELAY if self._evidence.waits_in_vain else LONGEST_BEFORE_FIRST_RETRY
        seconds = min(
            1.5 * min(unserved_seconds, self._patience.last_wait + LONGEST_OWN_GAP), longest
        )
        seconds = min(seconds, self._patience.for_a_guess(self._at_stake, now))
        self._rest.begin(now + seconds)
        self._patience.delayed(seconds)

    def _end_probing(self, now: float) -> None:
        if self.probing:
            seconds, is_time_up = self.probing.seconds(now), self.probing.is_time_up
            self._patience.waited(seconds, self.is_guessing, is_time_up)
        self.probing = self._probe = None
        self._changed_at = now
        self._failed_in_a_row.clear()
        self._evidence.start_anew()

    def _waited_in_vain(self, now: float) -> None:
        if self._evidence.waited_in_vain():
            self.pace.change(Backoff.forget_pace, now)

    def _drop_unpaid_pace(self, now: float) -> None:
        is_slowed = self.backoff and self.backoff.delay and not self.orders_requests
        is_unpaid = self._patience.is_used_up(now) and not self._has_earned_pace
        is_useless = self._pages.fail_only_once and not self.pace.is_shared
        if is_slowed and (is_unpaid or is_useless):
            self.pace.change(Backoff.forget_pace, now)


def _is_untried(probe: Probe | None) -> bool:
    return probe is not None and probe is not LAST_FAILED
