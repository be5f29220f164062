"""Which paths a pause binds. APIs often limit one route, and Retry-After does not say so.

Paths are written as one path, which stands for itself with any query, or as a folder and a star.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from urllib.parse import urlsplit

from ..rules.failures import Cause
from ..rules.outages import REMEMBERED

WHOLE_HOST = "/*"
LONGEST_FOR_HOST = 60.0  # A longer pause binds the whole host only for this long.
PATHS_FOR_A_FOLDER = 3


@dataclass(eq=False, slots=True)
class Pause:
    """A pause is kept after its end, until a request within its paths has been served."""

    paths: str = WHOLE_HOST
    until: float = -math.inf
    length: float = 0
    cause: Cause | None = None
    waited: float = 0  # Earlier pauses of these paths took this long, with no page served since.
    refused_at: float = -math.inf  # When the request started that was told to pause.
    # The deepest folder above these paths that has served a page since then.
    served_folder: str = ""

    def note_served(self, path: str, started_at: float) -> None:
        if started_at > self.refused_at:
            self.served_folder = max(self.served_folder, _shared_folder(self.paths, path), key=len)


@dataclass(eq=False, slots=True)
class Pauses:
    """A host's pauses. Each is the subject on which the requests for its paths wait."""

    wake: Callable[[Pause], None]
    of_host: Pause = field(default_factory=Pause)
    of_paths: tuple[Pause, ...] = ()
    # This pause may widen to a folder, once the answers under way are in.
    _may_widen: Pause | None = None

    def binding(self, path: str | None) -> Pause:
        """The pause that binds a path for longest, or else the whole host's."""
        own = (one for one in self.of_paths if path and covers(one.paths, path))
        return max((self.of_host, *own), key=lambda one: one.until)

    def reach_of(self, path: str, seconds: float) -> dict[str, float]:
        """Which paths to pause, and for how long, if a page at `path` asks for `seconds`."""
        if seconds <= LONGEST_FOR_HOST or self.of_host.length > LONGEST_FOR_HOST:
            return {WHOLE_HOST: seconds}
        if own := next((one for one in self.of_paths if covers(one.paths, path)), None):
            return {own.paths: seconds}
        return {WHOLE_HOST: LONGEST_FOR_HOST} | {path: seconds}

    def extend(self, new: Pause, now: float, learned_delay: float) -> bool:
        """Take on a pause, unless those paths have a longer one. True if none was under way."""
        known = (one for one in (self.of_host, *self.of_paths) if one.paths == new.paths)
        pause = next(known, None) or Pause(new.paths)
        if new.until <= pause.until:
            return False
        if (had_ended := now >= pause.until) and pause.length:
            # Back-off may have kept the site waiting for longer than it asked.
            pause.waited += pause.length + min(now - pause.until, learned_delay)
        pause.until, pause.length, pause.cause = new.until, new.length, new.cause
        pause.refused_at, pause.served_folder = new.refused_at, ""
        if pause is not self.of_host and pause not in self.of_paths:
            self.of_paths += (pause,)
        for other in self.of_paths:
            is_narrower = other is not pause and covers(pause.paths, other.paths)
            if is_narrower and other.until <= pause.until:
                self._end(other)
        return had_ended

    def consider_widening(self, path: str, served_url: str, served_at: float) -> None:
        """A path has got a pause of its own. The host last served that URL."""
        if pause := next((one for one in self.of_paths if one.paths == path), None):
            pause.note_served(bare_path_of(served_url), served_at)
            self._may_widen = pause

    def take_widened(self) -> Pause | None:
        """The pause of a folder, if one is due. Call this only with no other answer under way."""
        latest, self._may_widen = self._may_widen, None
        folder = latest and widened(latest, self.of_paths)
        return replace(latest, paths=folder) if latest and folder else None

    def served(self, url: str, started_at: float) -> bool:
        """Note a page that was served. True if that has ended a pause."""
        path, has_ended_any = bare_path_of(url), False
        for pause in (self.of_host, *self.of_paths):
            is_over = started_at >= pause.until and covers(pause.paths, path)
            if pause.length and (is_over or started_at >= pause.until + REMEMBERED):
                self._end(pause)
                has_ended_any = True
            else:
                pause.note_served(path, started_at)
        return has_ended_any

    def start_count_anew(self) -> None:
        """A page that was served has begun the next pause, so the earlier ones do not add up."""
        for pause in (self.of_host, *self.of_paths):
            pause.waited = 0

    def clear(self) -> None:
        for pause in (self.of_host, *self.of_paths):
            self._end(pause)

    def _end(self, pause: Pause) -> None:
        self.of_host = Pause() if pause is self.of_host else self.of_host
        self.of_paths = tuple(one for one in self.of_paths if one is not pause)
        self.wake(pause)


def bare_path_of(url: str) -> str:
    return urlsplit(url).path or "/"


def covers(paths: str, path: str) -> bool:
    return path.startswith(paths[:-1]) if paths.endswith("/*") else path == paths


def widened(latest: Pause, pauses: Sequence[Pause]) -> str | None:
    """The folder to pause, if enough of its paths were refused and none was served since."""
    shared = [(_shared_folder(pause.paths, latest.paths), pause) for pause in pauses]
    for folder in sorted({folder for folder, _ in shared}, key=len, reverse=True):
        unrefuted = [
            pause for above, pause in shared if len(above) >= len(folder) > len(pause.served_folder)
        ]
        paths = sum(PATHS_FOR_A_FOLDER if one.paths.endswith("/*") else 1 for one in unrefuted)
        if len(unrefuted) > 1 and paths >= PATHS_FOR_A_FOLDER and latest in unrefuted:
            return f"{folder}*"
    return None


def _shared_folder(one: str, other: str) -> str:
    folders = zip(one.split("/")[:-1], other.split("/")[:-1], strict=False)
    return "".join(f"{name}/" for name, _ in takewhile(lambda pair: pair[0] == pair[1], folders))
