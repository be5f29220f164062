"""What a robots.txt fetch means, how long it counts and when to try again.

No I/O: the crawler and the client both feed it replies and the time, in seconds since the epoch.
"""

from .cache import RuleCache
from .outages import Outage
from .outcomes import FAILURE_STATUSES, Attempt, Copy, Failure, Outcome, Reply, pause_asked
from .rules import Denial, Reason, Rules

__all__ = [
    "FAILURE_STATUSES",
    "Attempt",
    "Copy",
    "Denial",
    "Failure",
    "Outage",
    "Outcome",
    "Reason",
    "Reply",
    "RuleCache",
    "Rules",
    "pause_asked",
]
