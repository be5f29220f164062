"""A job's or a named SQLite store, layered over the user's file, so that the waits of both bind.

Other processes may use only one of the two. Each change is made to both under both locks, and the
store's own lock is always taken first.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from ..interfaces import Document, T
from ..pacing import host_documents
from ..pacing.leases import TimeLeft
from .base import StoreError
from .sqlite import SqliteStore
from .user import UserStore

Change = Callable[[Document, float], Any]


class LayeredStore:
    """If a job's store fails, the user's file is used alone. Others rely on a named store."""

    shared = tells_ports_apart = True
    threads = 1

    def __init__(self, own: SqliteStore, is_a_jobs: bool) -> None:
        self._own, self._users = own, UserStore()
        self._tolerated = (StoreError,) if is_a_jobs else ()
        self._changes = {"turn": self._change_turn, "host": self._change_each}
        if is_a_jobs:
            self._changes |= {"host": self._change_copy, "address": self._change_copy}
        self.name = self._users.name if is_a_jobs else own.name
        self.open, self.load, self.save = own.open, own.load, own.save
        self.documents, self.delete_files = own.documents, own.delete_files

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        if (change_both := self._changes.get(key.partition(":")[0])) is None:
            return self._own.update(key, change)
        self._users.wait_until_unlocked()  # Waiting under our own lock would time out others.
        results: list[T] = []  # The user's file may have the change although our commit fails.
        with suppress(*self._tolerated):
            self._own.update_under_lock(
                key.partition(" ")[0],  # Only the user's file tells the ports of loopback apart.
                lambda own, now: results.append(change_both(key, change, own, now)),
            )
        return results[0] if results else self._users.update(key, change)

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

    def _change_turn(self, key: str, change: Change, own: Document, now: float) -> Any:
        """A turn is taken in both files or in neither."""
        before = deepcopy(own)
        if isinstance(result := change(own, now), TimeLeft):
            return result
        if isinstance(users_result := self._users.update(key, change), TimeLeft):
            # Undo the turn, but stay out of this store's line, where we would hold up others.
            _replace(own, before | {"line": own["line"]})
            return users_result
        return result and users_result

    def _change_each(self, key: str, change: Change, own: Document, now: float) -> Any:
        """The answer is that of both documents merged, but neither is given the other's waits.

        A named store may be a team's, and a member's pauses and `forget` are not the team's.
        """

        def change_users(users: Document, now: float) -> tuple[Any, bool]:
            before = host_documents.merged(own, users)
            result = change(after := deepcopy(before), now)
            # If one file counted a start that the other held back, each could block the other.
            if is_due := result is None or after != before:
                change(users, now)
                users.pop("failing_since", None)
            return result, is_due

        result, is_due = self._users.update(key, change_users)
        if is_due:
            change(own, now)
        return result

    def _change_copy(self, key: str, change: Change, own: Document, now: float) -> Any:
        """Both files get the merged document, since a job may move to another machine."""

        def change_users(users: Document, now: float) -> tuple[Any, Document]:
            result = change(merged := host_documents.of_a_job(own, users), now)
            _replace(users, merged)
            users.pop("failing_since", None)  # How long a site has failed is each job's own.
            return result, merged

        result, merged = self._users.update(key, change_users)
        _replace(own, merged)
        return result


def _replace(document: Document, content: Document) -> None:
    if document != content:  # The same members in another order would cost a write.
        document.clear()
        document.update(content)
