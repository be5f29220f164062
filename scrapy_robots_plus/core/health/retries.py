"""What a failure shows about its request, and the retry decision that follows from that."""

from dataclasses import dataclass

from .attempts import LAST_FAILED, Attempt, Failure, Retry

MOST_SENDS, MOST_SENDS_ON_A_GUESS = 20, 10


@dataclass(slots=True)
class Findings:
    attempt: Attempt
    is_news: bool  # The attempt started after the host's state last changed.
    was_suspended: bool
    is_repeated: bool  # No page has been served since this request last failed.
    is_from_far_end: bool  # The attempt was a probe: an untried request that went out of order.
    is_lone: bool  # No other request takes turns with this one at probing the host.
    seems_broken: bool
    is_worn_out: bool  # The request has failed in several runs.
    is_at_stake: bool = False  # The request is one of those that the host is waited for.

    @property
    def is_a_guess(self) -> bool:
        return self.attempt.failure is Failure.ERROR or self.seems_broken

    @property
    def suits_a_probe(self) -> bool:
        has_tries_to_spare = self.attempt.may_be_free or self.attempt.retries_left > 1
        return has_tries_to_spare and not (self.seems_broken or self.is_worn_out)

    def decide(self, rests_on_a_guess: bool, is_kept_by_a_job: bool) -> Retry:
        attempt, history = self.attempt, self.attempt.history
        if self.is_worn_out and history.failed_runs > attempt.retries_allowed:
            return Retry.NEVER
        if not (attempt.may_be_free and self._earns_a_free_try):
            return Retry.USUAL
        most = MOST_SENDS_ON_A_GUESS if rests_on_a_guess and self.is_lone else MOST_SENDS
        retries_left = max(attempt.retries_left, 0)
        if history.sends + retries_left < most:
            return Retry.FREE
        stays_in_job = is_kept_by_a_job and attempt.can_stay_in_job and not retries_left
        return Retry.NEXT_RUN if stays_in_job else Retry.USUAL

    @property
    def _earns_a_free_try(self) -> bool:
        is_last_try, was_a_probe = self.attempt.retries_left <= 0, self.attempt.probe is LAST_FAILED
        if not self.is_at_stake:
            # We chose when to send this last try, so it must not end the request.
            return is_last_try and was_a_probe
        is_paused = self.attempt.failure is Failure.LONG_PAUSE
        return self.was_suspended or is_last_try or was_a_probe or is_paused
