"""A scheduler queue that hands out only requests that can start now."""

from .jobdir import JobError
from .polite import PoliteQueue, check_jobdir

__all__ = ["JobError", "PoliteQueue", "check_jobdir"]
