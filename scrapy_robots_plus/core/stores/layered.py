"""A job's or a named SQLite store, layered over the user's file, so that the waits of both bind.

Other processes may use only one of the two. Each change is made to both under both locks, and the
store's own lock is always taken first.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial

from ..interfaces import Document, T
from ..pacing import host_documents
from .base import StoreError
from .sqlite import SqliteStore
from .user import UserStore


class LayeredStore:
    """Only its job uses a job's store, so if that one fails the user's file is enough."""

    shared = tells_ports_apart = True
    threads = 1

    def __init__(self, own: SqliteStore, is_a_jobs: bool) -> None:
        self._own, self._users, self._is_a_jobs = own, UserStore(), is_a_jobs
        self._tolerated = (StoreError,) if is_a_jobs else ()
        self.name = self._users.name if is_a_jobs else own.name
        self.open, self.load, self.save = own.open, own.load, own.save
        self.documents, self.delete_files = own.documents, own.delete_files

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        kind = key.partition(":")[0]
        if kind not in ("turn", "host", "address"):
            return self._own.update(key, change)
        change_both = self._change_each if kind == "turn" else self._change_merged
        with suppress(*self._tolerated):
            # Only the user's file tells the ports of loopback apart.
            own_key = key.partition(" ")[0]
            return self._own.update_under_lock(own_key, partial(change_both, key, change))
        return self._users.update(key, change)

    def add_notice(self, host: str) -> None:
        self._users.add_notice(host)
        with suppress(*self._tolerated):
            self._own.add_notice(host)

    def notices(self, cursor: str | None) -> tuple[str | None, set[str]]:
        own_cursor: str | None
        own_cursor, _, users_cursor = (cursor or "").partition(" ")
        own_hosts: set[str] = set()
        with suppress(*self._tolerated):
            own_cursor, own_hosts = self._own.notices(own_cursor)
        next_users_cursor, hosts = self._users.notices(users_cursor)
        return f"{own_cursor} {next_users_cursor}", own_hosts | hosts

    def close(self) -> None:
        self._own.close()
        self._users.close()

    def _change_each(
        self, key: str, change: Callable[[Document, float], T], own: Document, now: float
    ) -> T:
        """Turns are not merged, since a holder that knows only one store frees only that one."""
        before = deepcopy(own)
        if refusal := change(own, now):
            return refusal
        if refusal := self._users.update(key, change):
            _replace(own, before)  # One store's turn is of no use without the other's.
        return refusal

    def _change_merged(
        self, key: str, change: Callable[[Document, float], T], own: Document, now: float
    ) -> T:
        def change_users(users: Document, now: float) -> tuple[T, Document]:
            merged = host_documents.merged(own, users, self._is_a_jobs)
            result = change(merged, now)
            _replace(users, merged)
            users.pop("failing_since", None)  # How long a site has failed is each job's own.
            return result, merged

        result, merged = self._users.update(key, change_users)
        if "forgotten_at" in merged and not self._is_a_jobs:
            merged["forgotten_at"] = own.get("forgotten_at", 0)
        _replace(own, merged)
        return result


def _replace(document: Document, content: Document) -> None:
    if document != content:  # The same members in another order would cost a write.
        document.clear()
        document.update(content)
