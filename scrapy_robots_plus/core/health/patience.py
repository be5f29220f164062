"""For how long a host whose pages fail is waited for."""

from ...settings import Config

SECONDS_PER_REQUEST, ONE_WAIT = 15.0, 120.0
SECONDS_PER_REQUEST_IN_A_BACKLOG = 0.1
REFUND_PER_PAGE = 0.1
SHORTEST_WAIT = 5.0
SHARE_OF_TIME_WITHOUT_ITEM = 0.8
SCRIPTS_WAIT, SCRIPTS_SHORTEST_WAIT = 2.0, 1.0


class Patience:
    """Waiting on a guess has paid once a retry is served. Until then it shortens the next wait.

    So a site with broken URLs costs about one wait in a whole crawl.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._unpaid = 0.0
        self.last_wait = self._longest_paid = 0.0

    def _seconds_to_spare(self, now: float) -> float:
        """A crawl that a limit closes drops its requests, so guesses must end well before that.

        This shrinks while the crawl waits, so guesses take half of the time that was left.
        """
        without_item = SHARE_OF_TIME_WITHOUT_ITEM * self._config.longest_without_item
        return min(self._config.closes_at - now, without_item)

    def has_time_for_a_sample(self, now: float) -> bool:
        """A sample goes one request at a time, which a crawl near its end cannot afford."""
        return now + ONE_WAIT <= self._config.closes_at

    def has_time_for(self, seconds: float, now: float) -> bool:
        return self._unpaid + seconds <= self._seconds_to_spare(now)

    def is_used_up(self, now: float) -> bool:
        return self._unpaid >= min(ONE_WAIT, self._seconds_to_spare(now))

    def for_not_now(self, for_its_requests: float, spent_on_a_guess: float) -> float:
        """How long a host that says "not now" is waited for.

        A limiter's next window may be as long as the last, and is found up to twice as late.
        """
        seconds = max(ONE_WAIT, for_its_requests, 2 * self._longest_paid)
        return min(spent_on_a_guess + seconds, self._config.max_pause)

    def for_a_guess(self, at_stake: int, now: float) -> float:
        for_few = min(max(SECONDS_PER_REQUEST * at_stake, 2 * self._longest_paid), ONE_WAIT)
        for_many = SECONDS_PER_REQUEST_IN_A_BACKLOG * at_stake
        seconds = SCRIPTS_WAIT if self._config.is_script else max(for_few, for_many)
        longest = min(self._config.max_pause, self._seconds_to_spare(now))
        return max(min(seconds, longest) - self._unpaid, 0)

    def allows_a_guess(self, at_stake: int, now: float) -> bool:
        shortest = SCRIPTS_SHORTEST_WAIT if self._config.is_script else SHORTEST_WAIT
        return self.for_a_guess(at_stake, now) >= shortest

    def waited(self, seconds: float, on_a_guess: bool, was_time_up: bool) -> None:
        # If a sample ended the wait, its page may have worked all along. So cap what the wait
        # counts for.
        self.last_wait = min(seconds, ONE_WAIT / 2) if was_time_up else seconds
        if on_a_guess:
            self._unpaid += seconds

    def delayed(self, seconds: float) -> None:
        """Count a learned delay as waiting, if it follows a wait that has not paid."""
        if self._unpaid:
            self._unpaid += seconds

    def served(self, is_a_retry: bool) -> None:
        self._unpaid = 0 if is_a_retry else max(self._unpaid - REFUND_PER_PAGE, 0)
        if is_a_retry:
            self._longest_paid = max(self._longest_paid, self.last_wait)
