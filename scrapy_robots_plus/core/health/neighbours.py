"""Names on one server may share its limit, and each may have too few pages to show that."""

LEAST_NAMES = 2  # One name's errors say nothing about others, as on a CDN.
RECENT_SECONDS = 120.0


class Neighbours:
    """The names at one address whose retries were served, after one and the same status."""

    def __init__(self) -> None:
        # When each of the latest few names had a retry served, by its id.
        self._cured_at: dict[int, float] = {}

    def cured(self, name: object, at: float) -> None:
        self._cured_at.pop(id(name), None)
        self._cured_at[id(name)] = at
        if len(self._cured_at) > LEAST_NAMES + 1:
            del self._cured_at[next(iter(self._cured_at))]

    def retries_help_others(self, name: object, now: float) -> bool:
        recent = {one for one, at in self._cured_at.items() if now < at + RECENT_SECONDS}
        return len(recent - {id(name)}) >= LEAST_NAMES
