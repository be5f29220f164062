"""The stores that `status`, `forget` and `hand-back` are pointed at."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.interfaces import Document, Store
from ..core.stores.base import StoreError
from ..core.stores.user import user_file
from ..settings import REDIS_SCHEMES, Config
from ..stores import JOBDIR_FILE, open_store, require_redis
from ..urls import without_password
from .lines import is_a_file
from .terminal import CommandError

if TYPE_CHECKING:
    from ..features.fleet.redis_queue import RedisQueue


@contextmanager
def stores_named(typed: str | None) -> Iterator[list[Store]]:
    """Open the store that the user typed, and for SQLite the user's own file too.

    A crawl on SQLite keeps its pauses in the user's own file too, so that one comes with it.
    """
    with ExitStack() as stack:
        urls = _urls(typed)
        try:
            yield [stack.enter_context(closing(open_store(Config(store=url), {}))) for url in urls]
        except StoreError as error:
            raise CommandError(f"cannot use that store: {error}") from None


@contextmanager
def queues_at(url: str, key: str | None) -> Iterator[list["RedisQueue"]]:
    if not url.startswith(REDIS_SCHEMES):
        raise CommandError(
            "only Redis holds a fleet's queue. Give a URL such as redis://host:6379/0"
        )
    try:
        require_redis()
        from ..features.fleet.redis_queue import RedisQueue
        from ..features.redis_store.connection import Connection

        connection = Connection.from_url(url)
        with closing(connection.client):
            yield [RedisQueue(connection, key)] if key else RedisQueue.all_in(connection)
    except StoreError as error:
        raise CommandError(f"cannot use that server: {error}") from None


def document_of(store: Store, key: str) -> Document:
    """A stored document, which is empty if there is none. Nothing is written."""
    return store.update(key, lambda document, now: dict(document))


def _urls(typed: str | None) -> list[str]:
    own = [f"sqlite:///{user_file()}"] if user_file().is_file() else []
    if typed is None:
        return own
    if typed.startswith(REDIS_SCHEMES):
        return [typed]
    path = Path(typed.removeprefix("sqlite:///"))
    if is_a_file(path / JOBDIR_FILE):
        return [f"sqlite:///{path / JOBDIR_FILE}", *own]
    if is_a_file(path):
        return [f"sqlite:///{path}", *own]
    raise CommandError(
        f"there is no store at {without_password(typed)}. Give a JOBDIR, sqlite:///PATH or "
        "redis://host:6379/0, or nothing for your own file"
    )
