"""When to ask again for a robots.txt that could not be had."""

from typing import NamedTuple

from ..printable import printable
from ..urls import Site
from .outcomes import Failure

FIRST_RETRIES = (1.0, 4.0, 15.0)
LATER_RETRY = 60.0
LONGEST_OUTAGE = 3600.0


class Outage(NamedTuple):
    """A site with no copy to go by.

    Until the outage is `lasting`, requests wait for the next attempt. After that they are denied,
    except those in a queue, which cost nothing to keep and are retried at doubling intervals.
    """

    cause: str
    attempts: int
    began_at: float
    lasting: bool
    retry_at: float
    queue_retry_at: float

    def describe(self, site: Site) -> str:
        tries = f", after {self.attempts} attempts" if self.attempts > 1 else ""
        return f"{printable(site.robots_url)} gave {self.cause}{tries}"

    @property
    def queue_gives_up_at(self) -> float:
        return self.began_at + LONGEST_OUTAGE


def after_failure(failure: Failure, earlier: Outage | None, now: float, max_delay: float) -> Outage:
    attempts = earlier.attempts + 1 if earlier else 1
    began_at = earlier.began_at if earlier else now
    retries = 1 if failure.unresolved else len(FIRST_RETRIES)
    asked = failure.retry_after or 0.0
    if attempts <= retries and asked <= max_delay and not (earlier and earlier.lasting):
        retry_at = now + (max(asked, 1.0) if asked else FIRST_RETRIES[attempts - 1])
        return Outage(failure.cause, attempts, began_at, False, retry_at, retry_at)
    doubled = FIRST_RETRIES[-1] * 2 ** min(max(attempts - retries, 1), 7)
    retry_at, queue_retry_at = now + max(asked, LATER_RETRY), now + max(asked, doubled)
    return Outage(failure.cause, attempts, began_at, True, retry_at, queue_retry_at)
