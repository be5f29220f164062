"""What `robots-plus verify` checks in a trail."""

from typing import Any, NamedTuple

Event = dict[str, Any]


class Problem(NamedTuple):
    file: str
    line: int
    problem: str
