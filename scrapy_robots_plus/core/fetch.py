"""The loop that makes one attempt at a file of rules, for crawls and clients alike."""

from collections.abc import Awaitable, Callable

from .interfaces import Clock
from .origin import Origin
from .rules.bodies import Reply
from .rules.failures import FetchFailure
from .rules.fetching import Attempt, Outcome

# Requests the attempt's current URL, and follows no redirect.
SendHop = Callable[[], Awaitable[Reply | FetchFailure]]


async def make_attempt(origin: Origin, attempt: Attempt, send: SendHop, clock: Clock) -> Outcome:
    outcome = None
    while outcome is None:
        if attempt.was_redirected and origin.redirect_gap:
            await clock.sleep(origin.redirect_gap)
        answer = await send()
        outcome = attempt.receive(answer, clock.date()) if isinstance(answer, Reply) else answer
    origin.attempt_ended(attempt, outcome)
    return attempt.with_target(outcome) if isinstance(outcome, FetchFailure) else outcome
