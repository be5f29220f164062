"""A host's pause, learned delay and first failure, as a JSON document that processes share.

A store applies each change atomically and supplies the time. If its clock has been set back, no
wait is left longer than it was at its start.
"""

from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

from .backoff import LAPSE, Backoff
from .failures import LONGEST_PAUSE, Cause
from .leases import Document, TimeLeft

FAILURE_KEPT = 90 * 86400.0


class Snapshot(NamedTuple):
    pause: TimeLeft | None
    pause_cause: Cause | None
    backoff: Backoff | None  # Its times are on a clock that is at 0 now.
    has_failed: bool
    # Each origin has the seconds until its robots.txt may be asked for again.
    fetch_after: dict[str, float]
    forgotten_at: float


def read(host: Document, now: float) -> Snapshot:
    pause = backoff = None
    if (excess := host.get("pause_length", 0) - LONGEST_PAUSE) > 0:  # An earlier release stored it.
        host.update(paused_until=host["paused_until"] - excess, pause_length=LONGEST_PAUSE)
    if host.get("paused_until", 0) > now:
        host["paused_until"] = min(host["paused_until"], now + host["pause_length"])
        pause = TimeLeft(host["paused_until"] - now, host["pause_length"])
    if known := _backoff(host, now):
        host["backoff"], backoff = asdict(known), known.shifted(-now)
    fetch_after = {}
    for origin, (until, length) in host.get("fetch_after", {}).items():
        if (left := min(until - now, length) - max(length - LONGEST_PAUSE, 0)) > 0:
            fetch_after[origin] = left
    cause = Cause(**host["pause_cause"]) if host.get("pause_cause") else None
    return Snapshot(
        pause, cause, backoff, "failing_since" in host, fetch_after, host.get("forgotten_at", 0)
    )


def put_off_fetch(host: Document, now: float, *, origin: str, seconds: float) -> None:
    host.setdefault("fetch_after", {})[origin] = now + seconds, seconds
    _keep(host, now + seconds)


def pause(host: Document, now: float, *, seconds: float, cause: Cause | None = None) -> None:
    if not (known := read(host, now).pause) or seconds > known.seconds:
        host.update(paused_until=now + seconds, pause_length=seconds)
        host["pause_cause"] = cause._asdict() if cause else None
        _keep(host, now + seconds)


def start(host: Document, now: float) -> Snapshot:
    """Count a start, if one is allowed now. The snapshot is from before it."""
    before = read(host, now)
    if before.backoff and before.backoff.next_start <= 0 and not before.pause:
        change(host, now, event=Backoff.started)
    return before


def change(
    host: Document,
    now: float,
    *,
    event: Callable[[Backoff, float], None],
    starts: int = 0,
    cause: Cause | None = None,
) -> None:
    """`starts` are those that the store has not heard of, since there was no delay to keep."""
    backoff = _backoff(host, now) or Backoff()
    backoff.granted += starts
    event(backoff, now)
    host["backoff"] = asdict(backoff)
    if cause:
        host["backoff_cause"] = cause._asdict()
    _keep(host, backoff.next_start + LAPSE)


def failed(host: Document, now: float) -> float:
    """Note that a job was left with its requests, and say for how long that has been so."""
    _keep(host, now + FAILURE_KEPT)
    return float(now - host.setdefault("failing_since", now))


def served(host: Document, now: float) -> None:
    host.pop("failing_since", None)


def forget(host: Document, now: float) -> None:
    """The date stays, so that running crawls and a stopped job's own copy follow."""
    host.clear()
    host["forgotten_at"] = now
    _keep(host, now + FAILURE_KEPT)


def merge(host: Document, other: Document) -> None:
    """The later of two pauses wins, unless it was forgotten since it began."""
    began_at = other.get("paused_until", 0) - other.get("pause_length", 0)
    is_forgotten = began_at < host.get("forgotten_at", 0)
    if not is_forgotten and other.get("paused_until", 0) > host.get("paused_until", 0):
        host.update(paused_until=other["paused_until"], pause_length=other["pause_length"])
        host["pause_cause"] = other.get("pause_cause")
        _keep(host, other["paused_until"])


def _backoff(host: Document, now: float) -> Backoff | None:
    if "backoff" not in host:
        return None
    backoff = Backoff(**host["backoff"])
    if (ahead := max(backoff.refused_at, backoff.next_start - backoff.delay) - now) > 0.001:
        backoff = backoff.shifted(-ahead)
    return None if backoff.has_lapsed(now) else backoff


def _keep(host: Document, until: float) -> None:
    host["expires_at"] = max(host.get("expires_at", 0), until)
