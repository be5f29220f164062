"""What a site says about the use of its pages. No I/O, and no input raises."""

from .labels import PURPOSES, Preference, first_refusal
from .page import Directives, read_directives
from .usage import robots_preferences

__all__ = [
    "PURPOSES",
    "Directives",
    "Preference",
    "first_refusal",
    "read_directives",
    "robots_preferences",
]
