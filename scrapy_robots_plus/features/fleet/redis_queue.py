"""A fleet's requests in Redis: a queue for each site, a schedule, and each worker's claims.

Every change is one script, whose cost does not grow with the number of sites. All keys are in the
Cluster slot of scrapy-redis's own key. docs/formats.md has the format.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from ...core.stores.base import StoreError
from ..redis_store.connection import ERRORS, Connection, as_store_error
from . import redis_scripts as scripts

FORMAT_VERSION = 1
PREFIX = f"robots_plus:queue:{FORMAT_VERSION}:"
WORKER_SECONDS = 20.0  # After this long without a heartbeat, a worker's claims return.
BATCH = 500

_MIDDLE_RANK = 2**63
_HASH_TAG = re.compile(r"^[^{]*\{[^}]+\}")


class Entry(NamedTuple):
    name: bytes
    number: bytes
    data: bytes

    @classmethod
    def parse(cls, stored: bytes) -> "Entry":
        name, _, rest = stored.partition(b"\0")
        return cls(name, rest[8:16], rest[16:])


class Seen(NamedTuple):
    key: str
    fingerprint: str


class Offer(NamedTuple):
    first: Entry
    size: int


class Claim(NamedTuple):
    entry: Entry | None
    # The requests left in the site's queue. Without an entry, the milliseconds until there may be
    # one.
    left: int
    queued: int
    strikes: int


class Pushed(NamedTuple):
    is_new: bool  # The request's site is new to the schedule.
    queued: int
    head: bytes  # The bytes that only this request's entry starts with.


class Wanted(NamedTuple):
    """The entry to claim in place of a site's first. If there is none, the first is claimed.

    With a `head`, it is that entry, unless an untried one has `priority` or more. Without one, it
    is the untried entry at `position`, among those of the highest priority, if that is as high.
    """

    priority: float
    position: float = 0
    head: bytes = b""


class Fleet(NamedTuple):
    now: float  # The server's time.
    queued: int
    claimed: int
    sites: int
    suspended: int  # How many of `sites` are suspended.
    has_theirs: bool  # There are requests in scrapy-redis's own key.
    alive: dict[bytes, bool]  # Whether each worker has work of its own under way.
    dead: list[bytes]
    # The requests that are kept until a feed export has stored their items, or until the user has
    # fixed their code.
    held: int
    heard_at: dict[bytes, float]  # Each worker's last heartbeat.


class RedisQueue:
    """Every method may block, and raises only StoreError."""

    def __init__(self, connection: Connection, key: str) -> None:
        self.connection, self.key = connection, key
        stem = PREFIX + (f"={key}" if _HASH_TAG.match(key) else f"{{{key}}}")
        self.keys = {name: f"{stem}:{name}" for name in scripts.KEY_NAMES}
        self._all_keys = [*self.keys.values(), key]
        self._checks_slots = connection.is_cluster

    @classmethod
    def all_in(cls, connection: Connection) -> list["RedisQueue"]:
        with as_store_error():
            found = connection.client.scan_iter(f"{PREFIX}*", count=1000)
            stems = {key.decode().removeprefix(PREFIX).rpartition(":")[0] for key in found}
        keys = (stem[1:] if stem.startswith("=") else stem[1:-1] for stem in stems)
        return [cls(connection, key) for key in sorted(keys)]

    def check_permissions(self, seen_key: str) -> None:
        self.connection.check_permissions(self.keys["counter"] + "-spare", scripts.COMMANDS)
        for key in self.key, seen_key:
            try:
                self.has_seen(key, "") if key == seen_key else self.theirs()
            except StoreError as error:
                if "permission" in str(error):
                    raise StoreError(f"its user may not use {key}. Grant ~{key}") from None

    def has_seen(self, key: str, fingerprint: str) -> bool:
        with as_store_error():
            return bool(self.connection.client.sismember(key, fingerprint))

    def push(
        self, name: bytes, rank: int, data: bytes, seen: Seen | None, push_id: tuple[bytes, int]
    ) -> Pushed:
        """Queue a request and note it as `seen` in one step, unless another worker was first.

        `push_id` is the worker and its serial number for this push.
        """
        client, arguments = self.connection.client, (_head(name, rank), data)
        if seen and not self._checks_slots:
            keys = [*self._all_keys, seen.key]
            try:
                is_new, queued, head = self.connection.run(
                    scripts.PUSH, keys, *arguments, seen.fingerprint
                )
                return Pushed(bool(is_new), queued, head)
            except StoreError as error:
                # A single endpoint may check slots although it is not known as a Cluster.
                if "slot" not in str(error).lower():
                    raise
                self._checks_slots = True
        is_new, queued, head = self._run(scripts.PUSH, *arguments, *push_id)
        with as_store_error():
            if seen and not client.sadd(*seen):
                client.zrem(self.keys["requests"], head + data)
        return Pushed(bool(is_new), queued, head)

    def eviction_policy(self) -> str | None:
        """The server's policy, or None if it evicts nothing or does not tell."""
        with suppress(*ERRORS):
            policy = self.connection.client.info("memory").get("maxmemory_policy")
            return None if policy == "noeviction" else policy
        return None

    def give_back_turn(self, name: bytes) -> None:
        self._run(scripts.GIVE_BACK_TURN, name)

    def offer(self, most: int, seconds: float) -> tuple[float | None, list[Offer]]:
        """Sites that are due, which are not offered again for `seconds`, and when the next is."""
        soonest, offers = self._run(scripts.OFFER, most, _milliseconds(seconds))
        return None if soonest is None else soonest / 1000, _offers(offers)

    def soonest(self) -> float | None:
        with as_store_error():
            first = self.connection.client.zrange(self.keys["ready"], 0, 0, withscores=True)
        return first[0][1] / 1000 if first else None

    def claim(
        self,
        worker: bytes,
        name: bytes,
        gap: float,
        delay: float,
        wanted: Wanted | None,
        done: list[bytes],
    ) -> Claim:
        """Claim a site's request. No worker gets its next within `gap`. `status` shows `delay`."""
        times = map(_milliseconds, (gap, delay, WORKER_SECONDS))
        choice: tuple[object, ...] = ("", "", "")
        if wanted:
            ends = {math.inf: name + b"\0", -math.inf: name + b"\1"}
            before = ends.get(wanted.priority) or _head(name, 1 - int(wanted.priority))
            choice = wanted.position, wanted.head, before
        entry, *counts = self._run(scripts.CLAIM, worker, name, *times, *choice, *done)
        return Claim(Entry.parse(entry) if entry else None, *counts)

    def finish(self, claims: list[bytes]) -> None:
        with as_store_error():
            self.connection.client.hdel(self.keys["claims"], *claims)

    def hold(self, claim: bytes) -> None:
        self._run(scripts.HOLD, claim)

    def release(self, claim: bytes) -> None:
        with as_store_error():
            self.connection.client.hdel(self.keys["held"], claim)

    def note_strikes(self, claim: bytes, strikes: int) -> None:
        self._run(scripts.STRIKE, claim, strikes)

    def set_aside_crashed(self, claim: bytes) -> None:
        self._run(scripts.SET_ASIDE_CRASHED, claim)

    def return_claims(
        self, worker: bytes, why: Literal["left", "died", "lost"], in_hand: Iterable[bytes] = ()
    ) -> None:
        """A claim is lost if its reply never reached a worker that goes on."""
        self._run(scripts.RETURN_CLAIMS, worker, why, *in_hand)

    def list_owners(self) -> None:
        self._run(scripts.LIST_OWNERS, _milliseconds(WORKER_SECONDS))

    def suspend(self, name: bytes, seconds: float) -> None:
        self._run(scripts.SUSPENDED, name, _milliseconds(seconds))

    def all_suspended(self) -> list[Offer]:
        return _offers(self._run(scripts.LIST_ASIDE))

    def heartbeat(self, worker: bytes | None = None, is_busy: bool = False) -> Fleet:
        about = (worker, _milliseconds(WORKER_SECONDS), int(is_busy)) if worker else ()
        now, queued, claimed, sites, suspended, has_theirs, flat, held, is_broken = self._run(
            scripts.HEARTBEAT, *about
        )
        if is_broken:
            self._reschedule()
        workers = {name: state.split() for name, state in zip(flat[::2], flat[1::2], strict=True)}
        alive = {
            name: busy == b"1"
            for name, (until, busy) in workers.items()
            if 0 < int(until) - now <= 2 * _milliseconds(WORKER_SECONDS)
        }
        dead = [name for name in workers if name not in alive]
        heard_at = {name: int(state[0]) / 1000 - WORKER_SECONDS for name, state in workers.items()}
        counts = queued, claimed, sites, suspended
        return Fleet(now / 1000, *counts, bool(has_theirs), alive, dead, held, heard_at)

    def _reschedule(self) -> None:
        last_name = b""
        while last_name is not None:
            last_name = self._run(scripts.RESCHEDULE, last_name, BATCH)

    def theirs(self) -> list[bytes]:
        """Some of the requests in scrapy-redis's own key, which may be a list or a sorted set."""
        client = self.connection.client
        with as_store_error():
            if client.type(self.key) == b"list":
                return list(reversed(client.lrange(self.key, -BATCH, -1)))
            return list(client.zrange(self.key, 0, BATCH - 1))

    def take_over(self, requests: Iterable[tuple[bytes | None, int, bytes]]) -> None:
        """Queue each request under its name and rank. One that cannot be read has no name."""
        heads = ((_head(name, rank) if name else b"", data) for name, rank, data in requests)
        self._run(scripts.TAKE_OVER, *(part for pair in heads for part in pair))

    def move_aside(self, data: bytes) -> None:
        with as_store_error():
            self.connection.client.rpush(self.keys["unreadable"], data)

    def hand_back(self) -> int:
        """Move every request to scrapy-redis's own key, and count them."""
        return sum(iter(lambda: self._run(scripts.HAND_BACK, BATCH), 0))

    def paced_sites(self) -> list[tuple[bytes, float, int]]:
        """Each paced site, with its delay and its number of requests."""
        with as_store_error():
            paces = dict(self.connection.client.hscan_iter(self.keys["delays"], count=BATCH))
        sizes = self._sizes(paces)
        return [(name, int(paces[name].split()[1]) / 1000, size) for name, size in sizes.items()]

    def queued_sites(self) -> Counter[str]:
        """How many requests each origin has. A dash stands for those that obey no rules."""
        with as_store_error():
            ready = dict(self.connection.client.zscan_iter(self.keys["ready"], count=BATCH))
        queued: Counter[str] = Counter()
        for name, size in self._sizes(ready).items():
            queued[name.decode(errors="replace").partition(" ")[0]] += size
        return queued

    def _sizes(self, names: Collection[bytes]) -> dict[bytes, int]:
        """How many requests each of these queues has. Empty ones are left out."""
        with as_store_error(), self.connection.client.pipeline(transaction=False) as batch:
            for name in names:
                batch.zlexcount(self.keys["requests"], b"[%b\0" % name, b"(%b\1" % name)
            return {name: size for name, size in zip(names, batch.execute(), strict=True) if size}

    def clear(self) -> None:
        kept = self.keys["workers"], self.keys["counter"]
        with as_store_error():
            self.connection.client.delete(*(key for key in self._all_keys if key not in kept))

    def _run(self, script: str, *arguments: Any) -> Any:
        return self.connection.run(script, self._all_keys, *arguments)


def _head(name: bytes, rank: int) -> bytes:
    return name + b"\0" + min(max(int(rank) + _MIDDLE_RANK, 0), 2**64 - 1).to_bytes(8, "big")


def _offers(found: list[Any]) -> list[Offer]:
    return [Offer(Entry.parse(entry), size) for entry, size in found]


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
