"""A job's or a named SQLite store, layered over the user's file, so that the waits of both bind.

Other processes may use only one of the two. Each edit is made to both under both locks, and the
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

# Each `_edit_` function below applies a caller's change to the documents of both files.
Change = Callable[[Document, float], Any]


class LayeredStore:
    """If a job's store fails, the user's file is used alone. A named store's error is raised."""

    shared = tells_ports_apart = True
    threads = 1

    def __init__(self, own: SqliteStore, is_of_job: bool) -> None:
        self._own, self._users = own, UserStore()
        self._edits = _EDITS_OF_A_JOB if is_of_job else _EDITS_OF_A_NAMED_STORE
        self._tolerated = (StoreError,) if is_of_job else ()
        self.name = self._users.name if is_of_job else own.name
        self.open, self.load, self.save = own.open, own.load, own.save
        self.documents, self.delete_files = own.documents, own.delete_files

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        if (edit := self._edits.get(key.partition(":")[0])) is None:
            return self._own.update(key, change)
        own_key = key.partition(" ")[0]  # Only the user's file tells the ports of loopback apart.
        results: list[T] = []  # The user's file may have the change although our commit fails.

        def read_users(users: Document, now: float) -> Document:
            change(deepcopy(users), now)  # If this document is damaged, its own file is blamed.
            return users

        def try_out(own: Document, now: float) -> None:
            documents = own, self._users.update(key, read_users)
            result = edit(change, *(copies := deepcopy(documents)), now)
            if copies == documents:  # A call that edits nothing needs no lock.
                results.append(result)

        def edit_both(own: Document, now: float) -> None:
            def edit_users(users: Document, now: float) -> tuple[T, Document]:
                return edit(change, edited := deepcopy(own), users, now), edited

            result, edited = self._users.update(key, edit_users)
            results.append(result)
            _replace(own, edited)

        with suppress(*self._tolerated):
            self._own.update(own_key, try_out)
            if not results:
                self._users.wait_until_unlocked()  # Waiting under our lock would time out others.
                self._own.update_under_lock(own_key, edit_both)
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


def _edit_turn(change: Change, own: Document, users: Document, now: float) -> Any:
    """A turn is taken in both files or in neither."""
    before = deepcopy(own)
    if isinstance(result := change(own, now), TimeLeft):
        return result
    if isinstance(users_result := change(users, now), TimeLeft):
        # Undo the turn, but stay out of this store's line, where we would hold up others.
        _replace(own, before | {"line": own["line"]})
        return users_result
    return result and users_result


def _edit_each(change: Change, own: Document, users: Document, now: float) -> Any:
    """The answer is that of both documents merged, but neither is given the other's waits.

    A named store may be a team's, and a member's pauses and `forget` are not the team's.
    """
    before = host_documents.merged(own, users)
    result = change(after := deepcopy(before), now)
    # If one file counted a start that the other held back, each could block the other.
    if result is None or after != before:
        change(own, now)
        change(users, now)
        users.pop("failing_since", None)
    return result


def _edit_copy(change: Change, own: Document, users: Document, now: float) -> Any:
    """Both files get the merged document, since a job may move to another machine."""
    result = change(merged := host_documents.of_a_job(own, users), now)
    _replace(own, merged)
    _replace(users, merged)
    users.pop("failing_since", None)  # How long a site has failed is each job's own.
    return result


def _replace(document: Document, content: Document) -> None:
    if document != content:  # The same members in another order would cost a write.
        document.clear()
        document.update(content)


_EDITS_OF_A_JOB = {"turn": _edit_turn, "host": _edit_copy, "address": _edit_copy}
_EDITS_OF_A_NAMED_STORE = {"turn": _edit_turn, "host": _edit_each}
