"""Where robots.txt files and each host's turn are kept. docs/formats.md has the format."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from .core.interfaces import Store
from .core.stores.base import StoreError
from .core.stores.layered import LayeredStore
from .core.stores.sqlite import SqliteStore
from .core.stores.user import UserStore, user_file
from .settings import PRIVATE_STORE, Config, SettingError, uses_scrapy_redis

JOBDIR_FILE = "robots_plus.sqlite3"
QUEUED_SITES = "queued"  # A job's store has a document with this key.


class Stores(NamedTuple):
    files: Store
    pace: Store  # The store of turns, pauses and learned delays.

    @property
    def all(self) -> list[Store]:
        """Each store once, in closing order: the store of the pace may write to that of files."""
        return list(dict.fromkeys((self.pace, self.files)))


def open_stores(config: Config, settings: Mapping[Any, Any]) -> Stores:
    own = open_store(config, settings)
    if config.store == PRIVATE_STORE or not isinstance(own, SqliteStore):
        return Stores(own, own)
    if own.path is None or Path(own.path).resolve() == user_file().resolve():
        return Stores(own, UserStore())
    layered = LayeredStore(own, is_of_job=not config.store)
    return Stores(layered if config.store else own, layered)


def open_store(config: Config, settings: Mapping[Any, Any]) -> Store:
    """The store in ROBOTS_PLUS_STORE, else scrapy-redis's, else JOBDIR's, else a private one."""
    try:
        store = _choose(config.store, settings)
    except StoreError as error:
        raise SettingError(f"ROBOTS_PLUS_STORE cannot be used: {error}.") from None
    try:
        store.open()
    except StoreError as error:
        store.close()
        raise SettingError(
            f"Cannot open {store.name}: {error}. Nothing in it was changed. "
            "Fix that, or point ROBOTS_PLUS_STORE at another store."
        ) from None
    return store


def _choose(url: str | None, settings: Mapping[Any, Any]) -> Store:
    if url == PRIVATE_STORE:
        return SqliteStore(None)
    if url and url.startswith("sqlite:///"):
        return SqliteStore(url.removeprefix("sqlite:///"))
    if url or uses_scrapy_redis(settings):
        require_redis()
        from .features.redis_store.connection import Connection
        from .features.redis_store.store import RedisStore

        return RedisStore(
            Connection.from_url(url) if url else Connection.from_scrapy_redis(settings)
        )
    jobdir = settings.get("JOBDIR")
    return SqliteStore(str(Path(jobdir, JOBDIR_FILE)) if jobdir else None)


def require_redis() -> None:
    try:
        import_module("redis")
    except ModuleNotFoundError:
        raise StoreError(
            "Redis needs the redis extra of scrapy-robots-plus. Run: pip install redis"
        ) from None
