"""Where robots.txt files and each host's turn are kept. docs/stores.md has the format."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ..politeness.sharing import Store
from ..settings import Config, SettingError
from .base import StoreError
from .sqlite import SqliteStore

JOBDIR_FILE = "robots_plus.sqlite3"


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
    if url and url.startswith("sqlite:///"):
        return SqliteStore(url.removeprefix("sqlite:///"))
    if url:
        try:
            from .redis import RedisStore
        except ModuleNotFoundError:
            raise StoreError(
                "Redis needs the redis extra of scrapy-robots-plus. Run: pip install redis"
            ) from None
        return RedisStore.from_url(url)
    if _is_scrapy_redis(settings.get("SCHEDULER")):
        from .redis import RedisStore

        return RedisStore.from_scrapy_redis(settings)
    jobdir = settings.get("JOBDIR")
    return SqliteStore(str(Path(jobdir, JOBDIR_FILE)) if jobdir else None)


def _is_scrapy_redis(scheduler: str | type | None) -> bool:
    if scheduler is None:
        return False
    cls: type = resolve_name(scheduler) if isinstance(scheduler, str) else scheduler
    return any(base.__module__.startswith("scrapy_redis.") for base in cls.__mro__)
