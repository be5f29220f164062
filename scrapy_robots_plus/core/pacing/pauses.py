"""Which paths a pause binds. APIs often limit one route, and Retry-After does not say so.

Paths are written as one path, which stands for itself with any query, or as a folder and a star.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from urllib.parse import urlsplit

from ..rules.failures import Cause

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
    refused_at: float = -math.inf  # The request that was told to pause started then.
    served_folder: str = ""  # This is the deepest folder above it that has served since then.

    def note_served(self, path: str, started_at: float) -> None:
        if started_at > self.refused_at:
            self.served_folder = max(self.served_folder, _shared_folder(self.paths, path), key=len)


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
