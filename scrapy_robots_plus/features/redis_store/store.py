"""The store for workers on several machines. Redis's own clock times every turn."""

import json
import math
from collections.abc import Callable

from ...core.interfaces import Document, T
from ...core.lookup import LONGEST_KEPT
from ...core.rules.fetching import FetchedFile
from ...core.stores.base import (
    FORMAT_VERSION,
    MAX_NOTICES,
    apply,
    check_version,
    describe,
    migrate_documents,
    restore,
)
from .connection import Connection, as_store_error

PREFIX = "robots_plus:"
VERSION_KEY = f"{PREFIX}version"
NOTICES_KEY = f"{PREFIX}notices"
NOTICES_KEPT = 600

_COMMANDS = ("GET KEY", "SET KEY 1", "EXPIRE KEY 1", "TIME", "XADD KEY * a b", "XRANGE KEY - +")
_READ = "return {redis.call('GET', KEYS[1]) or '', redis.call('TIME')}"
_WRITE_IF_UNCHANGED = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return false end
return redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
"""


class RedisStore:
    shared = True
    tells_ports_apart = False
    threads = 8

    def __init__(self, connection: Connection) -> None:
        self._connection, self._client, self.name = connection, connection.client, connection.name

    def open(self) -> None:
        with as_store_error():
            # If the server is away, fail here once, and not in each step below.
            self._client.get(VERSION_KEY)
            self._connection.reconnect()
            check_version(version := int(self._client.get(VERSION_KEY) or FORMAT_VERSION))
            self._connection.check_permissions(f"{PREFIX}spare", _COMMANDS)
            self._client.set(VERSION_KEY, FORMAT_VERSION, nx=True, ex=LONGEST_KEPT)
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
        with as_store_error():
            stored = self._client.get(f"{PREFIX}copy:{origin}")
        if stored is None:
            return None
        description, _, body = stored.partition(b"\n")
        return restore(description, body)

    def save(self, origin: str, file: FetchedFile, seconds_kept: float) -> None:
        stored = describe(file).encode() + b"\n" + file.body
        with as_store_error(), self._client.pipeline(transaction=False) as batch:
            batch.set(f"{PREFIX}copy:{origin}", stored, ex=math.ceil(seconds_kept))
            # The version outlasts the data, even on a server that has restarted empty.
            batch.set(VERSION_KEY, FORMAT_VERSION, nx=True)
            batch.expire(VERSION_KEY, math.ceil(seconds_kept))
            batch.execute()

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        keys = [PREFIX + key]
        while True:
            stored, (seconds, microseconds) = self._connection.run(_READ, keys)
            now = int(seconds) + int(microseconds) / 1e6
            result, edited, expires_at = apply(change, stored, now)
            kept = max(math.ceil((expires_at - now) * 1000), 1)
            if not edited or self._connection.run(_WRITE_IF_UNCHANGED, keys, stored, edited, kept):
                return result

    def documents(self, prefix: str) -> list[str]:
        with as_store_error():
            found = self._client.scan_iter(f"{PREFIX}{prefix}*", count=1000)
            return sorted({key.decode().removeprefix(PREFIX) for key in found})

    def delete_files(self, is_chosen: Callable[[str], bool]) -> int:
        keys = [key for key in self.documents("copy:") if is_chosen(key.removeprefix("copy:"))]
        with as_store_error():
            return sum(self._client.delete(PREFIX + key) for key in keys)

    def add_notice(self, host: str) -> None:
        with as_store_error(), self._client.pipeline(transaction=False) as batch:
            batch.xadd(NOTICES_KEY, {"host": host}, maxlen=MAX_NOTICES)
            batch.expire(NOTICES_KEY, NOTICES_KEPT)
            batch.execute()

    def notices(self, cursor: str | None) -> tuple[str | None, set[str]]:
        with as_store_error():
            entries = self._client.xrange(NOTICES_KEY, f"({cursor}" if cursor else "-")
        hosts = {fields[b"host"].decode() for _, fields in entries}
        return entries[-1][0].decode() if entries else cursor, hosts

    def close(self) -> None:
        self._client.close()
