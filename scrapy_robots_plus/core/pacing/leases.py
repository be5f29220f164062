"""Turns shared between processes, as changes to small JSON documents.

A store applies each change atomically and supplies the time. A turn is a lease: if its holder
stops renewing it, it ends as though the request had ended when the lease ran out. Those who ask
in vain are served in the order in which they first asked, as long as they keep coming back.
"""

from typing import NamedTuple

from ..interfaces import Document

LEASE = 10.0
RENEWAL = 3.0
SURELY_HELD = LEASE - 1  # The last second of a lease is left for the request to get under way.
_LATENESS_ALLOWED = 1.0
_LONGEST_POLL = 2.0
_STORE_KEPT = 30 * 86400


class TimeLeft(NamedTuple):
    """`seconds` are left of a delay or pause of `length`."""

    seconds: float
    length: float


def take(
    turn: Document, now: float, *, token: str, delay: float, max_delay: float
) -> TimeLeft | None:
    """Give `token` the turn, or say when to ask again."""
    if longer := _set_apart_long_delay(turn, now, delay, max_delay):
        return longer
    # If the store's clock was set back, no wait is left longer than it was at its start.
    longest = turn.get("delay", 0) + (LEASE if turn.get("holder") else 0)
    turn["free_at"] = min(turn.get("free_at", 0), now + longest)
    left, latest = turn["free_at"] - now, now + max(longest, _LONGEST_POLL) + _LATENESS_ALLOWED
    waiting = {
        one: min(until, latest) for one, until in turn.get("line", {}).items() if until > now
    }
    # The holder asks again if the store's answer was lost.
    is_held_already = turn.get("holder") == token
    is_first_in_line = next(iter(waiting), token) == token
    if is_held_already or (left <= 0 and is_first_in_line):
        waiting.pop(token, None)
        turn.update(holder=token, last=token, line=waiting)
        renew(turn, now, token=token, delay=delay)
        return None
    is_another_in_flight = turn.get("holder") and left > turn["delay"]
    if left <= 0 or is_another_in_flight:
        # No turn comes sooner than a delay after the current one, so poll that often.
        wait = TimeLeft(min(max(delay, 0.05), _LONGEST_POLL), 0)
    else:
        wait = TimeLeft(left, turn["delay"])
    if wait.length <= max_delay:
        waiting[token] = now + wait.seconds + _LATENESS_ALLOWED
    turn["line"] = waiting
    _keep(turn)
    return wait


def _set_apart_long_delay(
    turn: Document, now: float, delay: float, max_delay: float
) -> TimeLeft | None:
    """A delay that is too long to wait for binds only those who are asked for such a delay too.

    Otherwise another agent's delay, or one that the site has lowered, would drop a whole crawl.
    """

    def is_passed(length: float) -> bool:
        return delay <= max_delay < length

    running = [(until, length) for until, length in turn.get("longer", ()) if now < until]
    if not turn.get("holder") and is_passed(turn.get("delay", 0)):
        turn["longer"] = [*running, (turn["free_at"], turn["delay"])]
        shorten(turn, delay)
    left = (TimeLeft(min(until - now, length), length) for until, length in running)
    return max((one for one in left if not is_passed(one.length)), default=None)


def shorten(turn: Document, delay: float) -> None:
    """The user has agreed a delay with the site, which also holds after the last visit."""
    if not turn.get("holder") and turn.get("delay", 0) > delay:
        turn.update(free_at=turn["free_at"] - turn["delay"] + delay, delay=delay)


def renew(turn: Document, now: float, *, token: str, delay: float) -> bool:
    """Extend a lease, or return False if it has gone to another."""
    if is_held := turn.get("holder") == token:
        _free_at(turn, now + LEASE + delay, delay)
    return bool(is_held)


def release(turn: Document, now: float, *, token: str, delay: float) -> None:
    """End a turn. One whose lease was lost was a visit all the same."""
    if turn.get("holder") == token:
        turn["holder"] = None
        _free_at(turn, now + delay, delay)
    elif now + delay > turn.get("free_at", 0):
        _free_at(turn, now + delay, delay)


def tokens(turn: Document) -> list[str]:
    """The tokens that have had the turn, or wait for it."""
    return [token for token in (turn.get("last"), *turn.get("line", ())) if token]


def age_of_store(store: Document, now: float, *, known: str | None, new: str) -> tuple[str, float]:
    """The store's id, and the time since a process that knew it found its data lost."""
    store.setdefault("id", f"{new} {now}")
    if known not in (None, store["id"]):
        store.setdefault("lost_at", now)
    if store.get("expires_at", 0) < now + _STORE_KEPT / 2:
        store["expires_at"] = now + _STORE_KEPT
    return store["id"], abs(now - store.get("lost_at", 0))


def merge(turn: Document, other: Document) -> None:
    """The later of two turns wins."""
    if other.get("free_at", 0) > turn.get("free_at", 0):
        _free_at(turn, other["free_at"], other["delay"])


def _free_at(turn: Document, when: float, delay: float) -> None:
    turn.update(free_at=when, delay=delay)
    _keep(turn)


def _keep(turn: Document) -> None:
    longer = (until for until, _ in turn.get("longer", ()))
    turn["expires_at"] = max([turn["free_at"], *longer, *turn.get("line", {}).values()])
