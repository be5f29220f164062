"""Tells a host that is overloaded from a URL that is broken."""

from dataclasses import dataclass, field

from .fetching import FetchFailure

STATUSES = frozenset({429, 502, 503, 504, *range(520, 525)})
# A URL is broken once it has failed in this many runs of refusals, with others served between.
MAX_RUNS = 8
MAX_REMEMBERED = 10_000


@dataclass(slots=True)
class Failures:
    """A host's failed pages."""

    # Up to two since the host last served one, each with the start of its first try.
    in_a_row: dict[str, float] = field(default_factory=dict)
    runs: dict[str, int] = field(default_factory=dict)  # of those that have not been served since

    def served(self, url: str) -> None:
        self.in_a_row.clear()
        self.runs.pop(url, None)

    def counts(
        self,
        failure: FetchFailure,
        url: str,
        started_at: float,
        retries: int,
        *,
        slowed: bool,
        is_alone: bool,
        may_be_ours: bool,
    ) -> bool:
        """`retries` are those spent, which is one for each failure that did not count.

        `is_alone` says that no second URL is needed: the host has served pages and has no other in
        flight. `may_be_ours` says that other hosts are silent too.
        """
        if self.runs.get(url, 0) >= MAX_RUNS:
            return False
        if failure.status == 429 or failure.retry_after or (retries and may_be_ours):
            return True
        if slowed:
            return retries < 2  # or it kept failing at full speed
        if retries and url not in self.in_a_row:
            return False  # others were served since it first failed
        counts = bool(self.in_a_row.keys() - {url}) or (url in self.in_a_row and is_alone)
        if len(self.in_a_row) < 2:
            self.in_a_row.setdefault(url, started_at)
        return counts

    def began_a_run(self, url: str) -> None:
        self.runs[url] = self.runs.get(url, 0) + 1
        if len(self.runs) > MAX_REMEMBERED:
            del self.runs[next(iter(self.runs))]

    def mark_broken(self, url: str) -> None:
        self.runs[url] = MAX_RUNS
        self.in_a_row.clear()
