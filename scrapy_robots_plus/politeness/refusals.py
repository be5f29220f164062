"""Tells a host's refusals from failures that slowing down would not cure.

Each guess is tested: failures in a row with samples (samples.py), and scattered ones with a trial
at a slower pace (noise.py). docs/waiting.md states the rules.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from .failed_pages import FailedPages, Try, remember
from .noise import LEAST_PAGES_MEASURED, Noise
from .samples import FEW, Samples

LONGEST_FOR_ONE_URL = 115.0  # That leaves time for Scrapy's own tries within two minutes.
MOST_REPEATS = 12
# These are tuned for `dev.py bench floor`.
LEAST_NOISE = 0.04
CHANCE_OF_A_FALSE_ALARM = 0.001


class Verdict(Enum):
    OWN = auto()  # The URL is broken, and its failure says nothing about the host.
    UNDECIDED = auto()
    REFUSAL = auto()


@dataclass(slots=True)
class Failures:
    """What a host's pages have shown, from its first failure on."""

    has_served: bool
    has_said_429: bool = False
    # These two go back to the last page served. `run` has the start of each page's first try.
    run: dict[str, float] = field(default_factory=dict)
    in_a_row: int = 0
    count: float = 0  # It rises with each failure and falls with each success.
    served_while_counting: int = 0
    undecided: int = 0  # The failures since the last refusal.
    confirmations: int = 0
    longest_outage: float = 0  # Only those from which the host came back count.
    broken: str | None = None  # A lone page that has been waited for long enough.
    limit_tested_until: float = math.inf  # Till then, pages that look broken can earn a wait.
    last_status: int | None = None
    broken_status: int | None = None  # Other pages were served while some kept giving this.
    samples: Samples = field(default_factory=Samples)
    noise: Noise = field(default_factory=Noise)
    pages: FailedPages = field(default_factory=FailedPages)

    @property
    def has_broken_pages(self) -> bool:
        """Whether it is other pages that get served after a failure, and not those that failed."""
        signs = self.samples.served_at_once + self.pages.refused_again // FEW
        return signs > 8 * self.pages.cured

    @property
    def may_hide_sound_pages(self) -> bool:
        """Whether its present failures are the server errors that its broken pages gave before."""
        is_server_error = self.last_status is not None and self.last_status >= 500
        return self.has_broken_pages and is_server_error and self.last_status == self.broken_status

    @property
    def noise_share(self) -> float:
        return self.noise.share(is_proven=self.has_broken_pages)

    @property
    def is_limiter(self) -> bool:
        """Whether its failures were confirmed more than once, and slowing down has cured them."""
        is_cured = self.pages.served_on_retry > 0 and self.noise_share < LEAST_NOISE
        return self.confirmations >= 2 and is_cured

    def served(self, one: Try) -> None:
        self.has_served = True
        if one.is_sample and self.run:
            self.broken_status = self.last_status
        if one.is_sample or self.samples.since is None:  # A late answer decides no test.
            self.in_a_row = 0
            # It says nothing of the host at the time of requests that started after it.
            self.run = {page: at for page, at in self.run.items() if at > one.started_at}
        if one.page in self.pages.times_refused:
            self.limit_tested_until = math.inf
        self.pages.was_served(one, self.last_status)
        self.noise.served(one.started_at, one.spacing)
        # Noise alone makes the count fall, however much of it there is.
        share = self.noise_share
        self.count = max(self.count - 0.1 - 2 * share / (1 - share), 0)
        self.served_while_counting = self.served_while_counting + 1 if self.count else 0
        if one.is_sample and self.samples.since is not None:
            self.samples.served()
            if self.samples.since is None:
                self.count = self.undecided = 0

    def failed(self, one: Try, now: float, is_believed: bool) -> Verdict:
        """Judge a failure. One that `is_believed` needs no confirming."""
        verdict = self._judge(one, now, is_believed)
        self.pages.failed(one)
        return verdict

    def _judge(self, one: Try, now: float, is_believed: bool) -> Verdict:
        if one.page == self.broken:
            return Verdict.OWN
        is_few_among_late_answers = self.in_a_row < len(self.run) < FEW
        if is_few_among_late_answers and one.page in self.run:
            self.run.clear()
        is_new_in_run = one.page not in self.run
        is_retry_among_others = is_new_in_run and self._has_failed_before(one)
        if not is_believed:
            if is_retry_among_others:
                self.pages.failed_again(one.page)
            if self._is_own(one, now, is_retry_among_others):
                if not self._earns_a_wait(one, now):
                    return Verdict.OWN
                is_believed = True
                self.limit_tested_until = min(self.limit_tested_until, now + LONGEST_FOR_ONE_URL)
        remember(self.run, one.page, self.run.get(one.page, one.started_at))
        self.in_a_row, self.last_status = self.in_a_row + 1, one.status
        self.noise.failed(now, one.spacing, self.in_a_row)
        if not is_believed and self._weigh(one, now) is Verdict.UNDECIDED:
            self.undecided += 1
            return Verdict.UNDECIDED
        self.samples.since = None
        if is_new_in_run or one.page not in self.pages.times_refused:
            self.pages.was_refused(one.page, one.status)
        return Verdict.REFUSAL

    def shows_false_alarm(self, one: Try, now: float) -> bool:
        """Whether only broken pages are left, after too few failures to show an outage."""
        is_known_broken = one.page not in self.run and self._has_failed_before(one)
        is_short_run = 0 < len(self.run) <= self._beyond_chance()
        may_be_limited = self.is_limiter or self.pages.retries_help or one.says_too_many
        may_be_limited = may_be_limited or self._earns_a_wait(one, now)
        return is_known_broken and is_short_run and not may_be_limited

    def end_run(self) -> None:
        self.run.clear()
        self.in_a_row, self.samples.since = 0, None

    def earns_spare_try(self, page: str, verdict: Verdict) -> bool:
        """Whether a page whose usual tries are spent gets another."""
        may_be_sound = verdict is Verdict.UNDECIDED or self.pages.retries_help
        has_had_enough = page == self.broken or self.pages.repeats.get(page, 0) >= MOST_REPEATS
        return may_be_sound and not has_had_enough

    def take_undecided(self) -> int:
        undecided, self.undecided = self.undecided, 0
        return undecided

    def take_pace_bounds(self, waits: int, now: float) -> tuple[float, float]:
        """The least and the most that the learned delay may be, now that refusals have ended."""
        was_long_run = waits >= FEW and self.in_a_row > self._beyond_chance()
        if was_long_run and not self.has_broken_pages:
            self.noise.forget_burst(now)
            return 0, math.inf
        bounds = self.noise.take_pace_bounds()
        if self.has_broken_pages:
            self.samples.test_less_often()
            return 0, 0
        return bounds

    def blame_lone_page(self) -> None:
        (self.broken,) = self.run
        self.end_run()

    def _beyond_chance(self) -> float:
        """The number of failures in a row that noise is unlikely to give."""
        noise = max(self.noise_share, 0.01)
        return max(math.log(CHANCE_OF_A_FALSE_ALARM) / math.log(noise), FEW)

    def _has_failed_before(self, one: Try) -> bool:
        return self.has_served and self.pages.times_failed(one) > 0

    def _is_own(self, one: Try, now: float, is_retry_among_others: bool) -> bool:
        if is_retry_among_others:
            is_second_try = self.pages.times_failed(one) == 1
            may_be_chance = self.pages.retries_help and (is_second_try or self.confirmations >= 2)
            may_be_its_routes_limit = one.says_too_many and self.pages.repeats[one.page] < FEW
            return not (may_be_chance or may_be_its_routes_limit)
        if one.page in self.run and self.pages.are_often_broken:
            return True
        if len(self.run) == 1 and one.page in self.run:
            # With no other page to go by, it is waited for only if the host was working just now.
            return not self.has_served or now >= self.run[one.page] + LONGEST_FOR_ONE_URL
        return False

    def _earns_a_wait(self, one: Try, now: float) -> bool:
        """A page that meets a limit on each try looks broken, until it is served after a wait."""
        shows_a_limit = one.says_too_many or one.status in self.pages.cured_statuses
        may_be_a_ban = one.says_too_many or not self.pages.has_failed_alike(one)
        may_be_the_proxys = one.is_proxied and may_be_a_ban
        may_be_limited = shows_a_limit and self.has_served and not may_be_the_proxys
        return one.is_last and may_be_limited and now < self.limit_tested_until

    def _weigh(self, one: Try, now: float) -> Verdict:
        if self.samples.since is not None:
            margin = 2 * FEW if self.has_broken_pages else FEW
            is_confirmed = one.is_sample and self.samples.confirms(margin)
            return self._confirm(one, now) if is_confirmed else Verdict.UNDECIDED
        beyond_chance = self._beyond_chance()
        if self.in_a_row >= max(beyond_chance, self.samples.run_needed):
            self.samples.begin(now)
            return Verdict.UNDECIDED
        self.count = min(self.count + 1, 2 * beyond_chance)
        # The first failures of a broken section come between answers that were already under way.
        is_scattered = self.served_while_counting >= LEAST_PAGES_MEASURED or self.confirmations
        may_be_a_broken_section = self.in_a_row > beyond_chance - 1 or not is_scattered
        if self.count >= beyond_chance and not may_be_a_broken_section:
            return self._confirm(one, now)
        if self.is_limiter and not self.noise.is_slow(one.spacing):
            self.noise.lower_sustained(now)
            return Verdict.REFUSAL
        return Verdict.UNDECIDED

    def _confirm(self, one: Try, now: float) -> Verdict:
        confirms_first_429 = self.has_said_429 and not self.confirmations
        self.confirmations += 2 if confirms_first_429 else 1
        self.count = 0
        was_slow_already = one.spacing >= self.noise.sustained and self.in_a_row <= FEW
        if confirms_first_429:
            self.noise.lower_sustained(now)
        elif not was_slow_already:
            self.noise.begin_trial(now)
        return Verdict.REFUSAL
