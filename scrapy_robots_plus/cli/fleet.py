"""What robots-plus status and hand-back share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from ..stores import require_redis
from ..stores.base import StoreError
from .named_stores import REDIS_SCHEMES
from .terminal import CommandError

if TYPE_CHECKING:
    from ..stores.redis_queue import RedisQueue


@contextmanager
def queues_at(url: str, key: str | None) -> Iterator[list["RedisQueue"]]:
    if not url.startswith(REDIS_SCHEMES):
        raise CommandError(
            "only Redis holds a fleet's queue. Give a URL such as redis://host:6379/0"
        )
    try:
        require_redis()
        from ..stores.redis_connection import Connection
        from ..stores.redis_queue import RedisQueue

        connection = Connection.from_url(url)
        with closing(connection.client):
            yield [RedisQueue(connection, key)] if key else RedisQueue.all_in(connection)
    except StoreError as error:
        raise CommandError(f"cannot use that server: {error}") from None
