"""A host's pause, learned delay and first failure, as a JSON document that processes share.

A store applies each change atomically and supplies the time. If its clock has been set back, no
wait is left longer than it was at its start.
"""

from dataclasses import asdict
from typing import NamedTuple

from ..health.pace import LAPSE, Backoff, PaceChange
from ..interfaces import Document
from ..rules.failures import LONGEST_PAUSE, Cause
from ..rules.headers import DAY
from .leases import TimeLeft
from .pauses import WHOLE_HOST, covers

FAILURE_KEPT = 90 * DAY
ADDRESS_KEPT = 7 * DAY
_OF_BACKOFF = ("backoff", "backoff_cause")
_OF_PAUSES = ("paused_until", "pause_length", "pause_cause", "path_pauses", "fetch_after")


class Snapshot(NamedTuple):
    pause: TimeLeft | None
    pause_cause: Cause | None
    backoff: Backoff | None  # The back-off's times are relative to now.
    has_failed: bool
    # The seconds until each origin's robots.txt may be asked for again.
    fetch_after: dict[str, float]
    forgotten_at: float
    path_pauses: dict[str, tuple[TimeLeft, Cause | None]]


def read(host: Document, now: float) -> Snapshot:
    backoff = None
    # An earlier release stored longer pauses than are kept now.
    if (excess := host.get("pause_length", 0) - LONGEST_PAUSE) > 0:
        host.update(paused_until=host["paused_until"] - excess, pause_length=LONGEST_PAUSE)
    path_pauses = {
        paths: (left, _cause(stored))
        for paths, stored in host.get("path_pauses", {}).items()
        if (left := _time_left(stored, now))
    }
    if known := _backoff(host, now):
        host["backoff"], backoff = asdict(known), known.shifted(-now)
    fetch_after = {}
    for origin, (until, length) in host.get("fetch_after", {}).items():
        if (left := min(until - now, length) - max(length - LONGEST_PAUSE, 0)) > 0:
            fetch_after[origin] = left
    has_failed, forgotten_at = "failing_since" in host, host.get("forgotten_at", 0)
    pause = _time_left(host, now)
    return Snapshot(
        pause, _cause(host), backoff, has_failed, fetch_after, forgotten_at, path_pauses
    )


def _time_left(pause: Document, now: float) -> TimeLeft | None:
    if pause.get("paused_until", 0) <= now:
        return None
    pause["paused_until"] = min(pause["paused_until"], now + pause["pause_length"])
    return TimeLeft(pause["paused_until"] - now, pause["pause_length"])


def _cause(pause: Document) -> Cause | None:
    return Cause(**pause["pause_cause"]) if pause.get("pause_cause") else None


def put_off_fetch(host: Document, now: float, *, origin: str, seconds: float) -> None:
    host.setdefault("fetch_after", {})[origin] = now + seconds, seconds
    _keep(host, now + seconds)


def pause(
    host: Document,
    now: float,
    *,
    seconds: float,
    cause: Cause | None = None,
    paths: str = WHOLE_HOST,
) -> None:
    for other, stored in list(host.get("path_pauses", {}).items()):
        is_replaced = covers(paths, other) and stored["paused_until"] <= now + seconds
        if is_replaced or stored["paused_until"] <= now:
            del host["path_pauses"][other]
    stored = _pause_of(host, paths)
    if not (known := _time_left(stored, now)) or seconds > known.seconds:
        stored.update(paused_until=now + seconds, pause_length=seconds)
        stored["pause_cause"] = cause._asdict() if cause else None
        _keep(host, now + seconds)


def _pause_of(host: Document, paths: str) -> Document:
    """The pause of the whole host lies among the document's own members."""
    return host if paths == WHOLE_HOST else host.setdefault("path_pauses", {}).setdefault(paths, {})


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
    event: PaceChange,
    starts: int = 0,
    cause: Cause | None = None,
) -> None:
    """Apply an event to the stored pace. `starts` counts requests that went without asking."""
    backoff = _backoff(host, now) or Backoff()
    backoff.granted += starts
    event(backoff, now)
    host["backoff"] = asdict(backoff)
    if cause:
        host["backoff_cause"] = cause._asdict()
    _keep(host, backoff.next_start + LAPSE)


def failed(host: Document, now: float, *, is_new_job: bool) -> float:
    """Note that a job was left with its requests, and say for how long that has been so."""
    if is_new_job:  # An earlier note is another job's.
        host["failing_since"] = now
    _keep(host, now + FAILURE_KEPT)
    return float(now - host.setdefault("failing_since", now))


def served(host: Document, now: float) -> None:
    host.pop("failing_since", None)


def mark_as_domain(host: Document, now: float) -> None:
    """`forget` looks for this mark, to find the document of a host that is paced by its domain."""
    host["is_domain"] = True
    _keep(host, now - now % DAY + ADDRESS_KEPT)  # Whole days cost one write a day at most.


def read_for_subdomain(host: Document, now: float) -> Snapshot:
    mark_as_domain(host, now)
    return read(host, now)


def forget(host: Document, now: float) -> None:
    """Clear what was learned. Running crawls and a job's copy learn of that by the date."""
    for name in host.keys() - {"is_domain"}:
        del host[name]
    host["forgotten_at"] = now
    _keep(host, now + FAILURE_KEPT)


def merged(own: Document, users: Document) -> Document:
    """A store's document and the user's as one, in which the later of two waits wins."""
    of_waits = _OF_PAUSES + _OF_BACKOFF
    host = {name: value for name, value in (own | users).items() if name not in of_waits}
    for name in host.keys() & {"forgotten_at", "expires_at"}:
        host[name] = max(own.get(name, 0), users.get(name, 0))
    for document in own, users:
        merge_pauses(host, document)
        for origin, wait in document.get("fetch_after", {}).items():
            known = host.setdefault("fetch_after", {})
            known[origin] = max(wait, known.get(origin, wait))
    slowed = (one for one in (users, own) if "backoff" in one)
    latest = max(slowed, key=lambda one: one["backoff"]["next_start"], default={})
    return host | {name: latest[name] for name in _OF_BACKOFF if name in latest}


def of_a_job(own: Document, users: Document) -> Document:
    """`merged`. After a `forget` that the job has not seen, only its later pauses are kept."""
    if (date := users.get("forgotten_at", 0)) <= own.get("forgotten_at", 0):
        return merged(own, users)
    kept: Document = {}
    merge_pauses(kept, own, void_until=date)
    return merged(kept, users)


def merge_pauses(host: Document, other: Document, void_until: float = 0) -> None:
    for paths, theirs in {WHOLE_HOST: other, **other.get("path_pauses", {})}.items():
        until, length = theirs.get("paused_until", 0), theirs.get("pause_length", 0)
        is_in_force = until - length > void_until
        if is_in_force and until > (ours := _pause_of(host, paths)).get("paused_until", 0):
            ours.update(paused_until=until, pause_length=length)
            ours["pause_cause"] = theirs.get("pause_cause")
            _keep(host, until)


def agree_on_address(name: Document, now: float, *, resolved: str | None) -> str | None:
    """A name may have several addresses, so all processes go by the one that was stored first.

    That address lapses once the name has long stopped resolving to it.
    """
    if resolved and name.setdefault("address", resolved) == resolved:
        _keep(name, now + ADDRESS_KEPT)
    return name.get("address")


def _backoff(host: Document, now: float) -> Backoff | None:
    if "backoff" not in host:
        return None
    backoff = Backoff(**host["backoff"])
    if (ahead := max(backoff.refused_at, backoff.next_start - backoff.delay) - now) > 0.001:
        backoff = backoff.shifted(-ahead)
    return None if backoff.has_lapsed(now) else backoff


def _keep(host: Document, until: float) -> None:
    host["expires_at"] = max(host.get("expires_at", 0), until)
