"""The store for workers on several machines. Redis's own clock times every turn."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..politeness.fetching import FetchedFile
from ..politeness.leases import Document
from ..politeness.lookup import LONGEST_KEPT
from ..politeness.sharing import T
from .base import (
    FORMAT_VERSION,
    MAX_NOTICES,
    TIMEOUT_SECONDS,
    StoreError,
    apply,
    check_version,
    describe,
    migrate_documents,
    restore,
)

PREFIX = "robots_plus:"
VERSION_KEY = f"{PREFIX}version"
NOTICES_KEY = f"{PREFIX}notices"
NOTICES_KEPT = 600

# Failing fast keeps the crawl going. One immediate retry replaces a connection that went stale.
CLIENT_OPTIONS: dict[str, Any] = {
    "socket_timeout": TIMEOUT_SECONDS,
    "socket_connect_timeout": TIMEOUT_SECONDS,
    "retry": Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
    "retry_on_timeout": False,
    "decode_responses": False,
}


class RedisStore:
    shared = True
    tells_ports_apart = False
    threads = 8

    def __init__(self, client: Any) -> None:
        self._client = client
        at = client.connection_pool.connection_kwargs
        place = at.get("path") or f"{at.get('host', 'localhost')}:{at.get('port', 6379)}"
        self.name = f"redis://{place}/{at.get('db', 0)}"

    @classmethod
    def from_url(cls, url: str) -> "RedisStore":
        # A password with an unescaped delimiter would be taken for the host, and be shown as that.
        _, _, rest = url.partition("://")
        try:
            if any(delimiter in rest.rpartition("@")[0] for delimiter in "/?#"):
                raise ValueError
            return cls(redis.Redis.from_url(url, **CLIENT_OPTIONS))
        except ValueError:
            raise StoreError(
                "it is not a valid Redis URL. Write redis://:password@host:6379/0, "
                "with special characters in the password percent-encoded"
            ) from None

    @classmethod
    def from_scrapy_redis(cls, settings: Any) -> "RedisStore":
        """The server of scrapy-redis's scheduler, on connections of our own."""
        from scrapy_redis.connection import get_redis_from_settings

        settings = type(settings)({name: settings[name] for name in settings if "REDIS" in name})
        settings["REDIS_PARAMS"] = settings.getdict("REDIS_PARAMS") | CLIENT_OPTIONS
        settings["REDIS_DECODE_RESPONSES"] = False
        return cls(get_redis_from_settings(settings))

    def open(self) -> None:
        with _as_store_error():
            self._client.set(VERSION_KEY, FORMAT_VERSION, nx=True, ex=LONGEST_KEPT)
            check_version(version := int(self._client.get(VERSION_KEY)))
            if version == 1:
                self._migrate_to_version_2()

    def _migrate_to_version_2(self) -> None:
        """Each step can be repeated, so workers may do this together, or die halfway."""
        keys = [f"{PREFIX}pauses", *map(bytes.decode, self._client.scan_iter(f"{PREFIX}turn:*"))]
        old = {key.removeprefix(PREFIX): text for key in keys if (text := self._client.get(key))}
        for key, document in migrate_documents(old).items():
            expires_at = max(math.ceil(document["expires_at"]), 1)
            self._client.set(PREFIX + key, json.dumps(document), exat=expires_at)
        self._client.set(VERSION_KEY, 2, keepttl=True)
        self._client.delete(f"{PREFIX}pauses")

    def load(self, origin: str) -> FetchedFile | None:
        with _as_store_error():
            stored = self._client.get(f"{PREFIX}copy:{origin}")
        if stored is None:
            return None
        description, _, body = stored.partition(b"\n")
        return restore(description, body)

    def save(self, origin: str, file: FetchedFile, seconds_kept: float) -> None:
        stored = describe(file).encode() + b"\n" + file.body
        with _as_store_error(), self._client.pipeline(transaction=False) as batch:
            batch.set(f"{PREFIX}copy:{origin}", stored, ex=math.ceil(seconds_kept))
            # The version outlasts the data, even on a server that has restarted empty.
            batch.set(VERSION_KEY, FORMAT_VERSION, nx=True)
            batch.expire(VERSION_KEY, math.ceil(seconds_kept))
            batch.execute()

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        key = PREFIX + key

        def attempt(transaction: Any) -> T:
            stored = transaction.get(key)
            seconds, microseconds = transaction.time()
            now = seconds + microseconds / 1e6
            result, edited, expires_at = apply(change, stored, now)
            if edited:
                transaction.multi()
                transaction.set(key, edited, px=max(math.ceil((expires_at - now) * 1000), 1))
            return result

        with _as_store_error():
            result: T = self._client.transaction(attempt, key, value_from_callable=True)
        return result

    def add_notice(self, host: str) -> None:
        with _as_store_error(), self._client.pipeline(transaction=False) as batch:
            batch.xadd(NOTICES_KEY, {"host": host}, maxlen=MAX_NOTICES)
            batch.expire(NOTICES_KEY, NOTICES_KEPT)
            batch.execute()

    def notices(self, cursor: str | None) -> tuple[str | None, set[str]]:
        with _as_store_error():
            entries = self._client.xrange(NOTICES_KEY, f"({cursor}" if cursor else "-")
        hosts = {fields[b"host"].decode() for _, fields in entries}
        return entries[-1][0].decode() if entries else cursor, hosts

    def close(self) -> None:
        self._client.close()


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, OSError, TypeError, ValueError) as error:
        raise StoreError(str(error).rstrip(".")) from None
