"""A connection to one Redis server or a Cluster, which follows a failover."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha1
from typing import Any
from urllib.parse import parse_qsl, urlencode

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, RedisClusterException
from redis.retry import Retry

from ...core.stores.base import TIMEOUT_SECONDS, StoreError

ERRORS = (redis.RedisError, RedisClusterException, OSError)

# Failing fast keeps the crawl going. One immediate retry replaces a connection that went stale.
CLIENT_OPTIONS: dict[str, Any] = {
    "socket_timeout": TIMEOUT_SECONDS,
    "socket_connect_timeout": TIMEOUT_SECONDS,
    "retry": Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
    "retry_on_timeout": False,
    "decode_responses": False,
}

# At its start a worker waits for a busy server as long as scrapy-redis would, which is 30 seconds.
_AT_START = Retry(NoBackoff(), int(30 / TIMEOUT_SECONDS), supported_errors=(redis.TimeoutError,))

# This script runs each command on an empty key, and lists those that the user may not run.
_PROBE = """
local refused = {}
for _, line in ipairs(ARGV) do
    local words = {}
    for word in line:gmatch('%S+') do words[#words + 1] = word == 'KEY' and KEYS[1] or word end
    local reply = redis.pcall(unpack(words))
    local text = type(reply) == 'table' and reply.err or ''
    if text:find('NOPERM') or text:find('ACL') or text:find("can't run") then
        refused[#refused + 1] = words[1]
    end
    redis.pcall('DEL', KEYS[1])
end
return refused
"""


class Connection:
    def __init__(self, client: Any) -> None:
        self.client, self.is_cluster = client, isinstance(client, redis.RedisCluster)
        if self.is_cluster:
            self.name = f"the Redis Cluster of {self.client.get_default_node().name}"
        else:
            at = client.connection_pool.connection_kwargs
            place = at.get("path") or f"{at.get('host', 'localhost')}:{at.get('port', 6379)}"
            self.name = f"redis://{place}/{at.get('db', 0)}"

    @classmethod
    def from_url(cls, url: str) -> "Connection":
        # A password with an unescaped delimiter would be taken for the host, and be shown as that.
        _, _, rest = url.partition("://")
        try:
            if any(delimiter in rest.rpartition("@")[0] for delimiter in "/?#"):
                raise ValueError
            client: Any = redis.Redis.from_url(url := _without_our_options(url), **CLIENT_OPTIONS)
        except ValueError:
            raise StoreError(
                "it is not a valid Redis URL. Write redis://:password@host:6379/0, "
                "with special characters in the password percent-encoded"
            ) from None
        with suppress(*ERRORS, TypeError):  # Opening the store will say what is wrong.
            if client.info("cluster").get("cluster_enabled"):
                client.close()
                client = redis.RedisCluster.from_url(url, **CLIENT_OPTIONS)
        return cls(client)

    @classmethod
    def from_scrapy_redis(cls, settings: Any) -> "Connection":
        """A connection to the server of scrapy-redis's scheduler."""
        from scrapy_redis.connection import get_redis_from_settings

        settings = type(settings)({name: settings[name] for name in settings if "REDIS" in name})
        settings["REDIS_PARAMS"] = params = settings.getdict("REDIS_PARAMS") | CLIENT_OPTIONS
        settings["REDIS_URL"] = _without_our_options(settings["REDIS_URL"] or params.get("url", ""))
        settings["REDIS_DECODE_RESPONSES"] = False
        with as_store_error():
            client = get_redis_from_settings(settings)
        # Any other error is reported by the first real call.
        with suppress(*ERRORS, TypeError):
            _AT_START.call_with_retry(client.ping, lambda error: None)
        with as_store_error():
            return cls(client)

    def run(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        with as_store_error():
            try:
                return self.client.evalsha(_digest(script), len(keys), *keys, *arguments)
            except NoScriptError:
                return self.client.eval(script, len(keys), *keys, *arguments)

    def check_permissions(self, spare_key: str, commands: Sequence[str]) -> None:
        with as_store_error():
            refused = self.client.eval(_PROBE, 1, spare_key, *commands, "DEL KEY")
        if refused:
            grants = " ".join(f"+{name.decode().lower()}" for name in refused)
            raise StoreError(f"its user lacks permissions. Grant them with ACL SETUSER: {grants}")

    def reconnect(self) -> None:
        follow_primary(self.client)


def follow_primary(client: Any) -> None:
    """Pooled connections stay with a server that has become a replica. A Cluster sees to itself."""
    if (pool := getattr(client, "connection_pool", None)) is None:
        return
    # Reconnecting is enough if the server's name now leads to the new primary.
    pool.disconnect(inuse_connections=False)
    at = pool.connection_kwargs
    if "host" not in at:
        return
    configured = vars(pool).setdefault("robots_plus_address", (at["host"], at.get("port", 6379)))
    # The primary that was followed last time may be gone, and the configured server may know.
    for address in dict.fromkeys([(at["host"], at.get("port", 6379)), configured]):
        _point_at(pool, *address)
        with suppress(*ERRORS):
            role, *primary = client.execute_command("ROLE")
            if role in (b"slave", "slave"):
                host = primary[0].decode() if isinstance(primary[0], bytes) else primary[0]
                _point_at(pool, host, primary[1])
            return


def _point_at(pool: Any, host: str, port: int) -> None:
    at = pool.connection_kwargs
    if (at["host"], at.get("port", 6379)) != (host, port):
        pool.disconnect(inuse_connections=False)
        at.update(host=host, port=port)
        pool.reset()


@contextmanager
def as_store_error() -> Iterator[None]:
    try:
        yield
    except redis.exceptions.NoPermissionError as error:
        raise StoreError(
            f"{str(error).rstrip('.')}. Its user needs +eval, +evalsha and ~robots_plus:*"
        ) from None
    except redis.AuthenticationError:
        raise StoreError("its password is missing or wrong. Write redis://:PASSWORD@HOST") from None
    except redis.ReadOnlyError:
        raise StoreError("it is a read-only replica, whose primary cannot be reached") from None
    except (*ERRORS, TypeError, ValueError) as error:
        raise StoreError(str(error).rstrip(".")) from None


def _without_our_options(url: str) -> str:
    """Options in a URL would override ours."""
    address, _, query = url.partition("?")
    kept = urlencode([pair for pair in parse_qsl(query) if pair[0] not in CLIENT_OPTIONS])
    return f"{address}?{kept}" if kept else address


@cache
def _digest(script: str) -> str:
    return sha1(script.encode()).hexdigest()
