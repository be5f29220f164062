"""Which paths a pause binds. APIs often limit one route, and Retry-After does not say so.

Paths are written as one path, which stands for itself with any query, or as a folder and a star.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from urllib.parse import urlsplit

from .failures import Cause

WHOLE_HOST = "/*"
LONGEST_FOR_HOST = 60.0  # A longer pause binds the whole host only for this long.


@dataclass(eq=False, slots=True)
class Pause:
    """A pause is kept after its end, until a request within its paths has been served."""

    paths: str = WHOLE_HOST
    until: float = -math.inf
    length: float = 0
    cause: Cause | None = None
    waited: float = 0  # Earlier pauses of these paths took this long, with no page served since.
    named_at: float = -math.inf
    served_folder: str = ""  # This is the deepest folder above it that has served since then.

    def note_served(self, path: str, started_at: float) -> None:
        if started_at >= self.named_at:
            self.served_folder = max(self.served_folder, _shared_folder(self.paths, path), key=len)


def bare_path_of(url: str) -> str:
    return urlsplit(url).path or "/"


def covers(paths: str, path: str) -> bool:
    return path.startswith(paths[:-1]) if paths.endswith("/*") else path == paths


def widened(path: str, pauses: Iterable[Pause]) -> str:
    """The paths to pause when `path` is refused, and none of these pauses covers it."""
    shared = ((_shared_folder(pause.paths, path), pause) for pause in pauses)
    folders = [folder for folder, pause in shared if len(folder) > len(pause.served_folder)]
    return f"{max(folders, key=len)}*" if folders else path


def _shared_folder(one: str, other: str) -> str:
    folders = zip(one.split("/")[:-1], other.split("/")[:-1], strict=False)
    return "".join(f"{name}/" for name, _ in takewhile(lambda pair: pair[0] == pair[1], folders))
