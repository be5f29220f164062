"""Where a user's crawls share their pace, unless they use Redis: one file in the cache folder."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from ..interfaces import Document, T
from .base import StoreError
from .sqlite import SqliteStore

logger = logging.getLogger(__name__)

RETRY_SECONDS = 30.0

_this_process = SqliteStore(None)


def user_file() -> Path:
    """The path is relative if there is no cache folder, as in some containers."""
    with suppress(RuntimeError, KeyError):
        return user_cache_path("scrapy-robots-plus", appauthor=False) / "pace.sqlite3"
    return Path("pace.sqlite3")


class UserStore(SqliteStore):
    tells_ports_apart = True  # A user's test servers must not affect each other.

    def __init__(self) -> None:
        self._file = user_file()
        super().__init__(str(self._file))
        self._failed_at = -math.inf

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        return self._use(lambda store: SqliteStore.update(store, key, change))

    def wait_until_unlocked(self) -> None:
        self._use(lambda store: store.update_under_lock("", lambda document, now: None))

    def add_notice(self, host: str) -> None:
        self._use(lambda store: SqliteStore.add_notice(store, host))

    def notices(self, cursor: str | None) -> tuple[str | None, set[str]]:
        """Each of the two databases numbers its own notices, so a cursor names its database."""
        name, _, number = (cursor or "").rpartition(" ")

        def read(store: SqliteStore) -> tuple[str, set[str]]:
            last, hosts = SqliteStore.notices(store, number if name == store.name else None)
            return f"{store.name} {last or 0}", hosts

        return self._use(read)

    def _use(self, call: Callable[[SqliteStore], T]) -> T:
        if time.monotonic() >= self._failed_at + RETRY_SECONDS:
            try:
                if not self._file.is_absolute():
                    raise StoreError("there is no cache folder")
                if self._db is None:
                    self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
                    if not self._file.exists():
                        self._file.touch(0o600)
                return call(self)
            except (StoreError, OSError) as error:
                if self._failed_at == -math.inf:
                    logger.warning(
                        "Cannot use %s: %s. Delays are kept, but not jointly with other processes. "
                        "Delete that file, or give them one ROBOTS_PLUS_STORE.",
                        self._file,
                        error,
                    )
                self._failed_at = time.monotonic()
                self.close()
        return call(_this_process)
