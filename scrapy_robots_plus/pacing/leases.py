"""Turns and pauses shared between processes, as changes to small JSON documents.

A store applies each change atomically and supplies the time. A turn is a lease: if its holder
stops renewing it, it ends as though the request had ended when the lease ran out. Those who ask
in vain are served in the order in which they first asked, as long as they keep coming back.
"""

from typing import Any

from .pacer import Wait

LEASE_SECONDS = 10.0
RENEWAL_SECONDS = 3.0
_LATENESS_ALLOWED = 1.0

Document = dict[str, Any]


def take(turn: Document, now: float, *, token: str, delay: float, max_delay: float) -> Wait | None:
    """Give `token` the turn, or say when to ask again."""
    line = {other: until for other, until in turn.get("line", {}).items() if until > now}
    left = turn.get("free_at", 0) - now
    # It may hold the turn already, if the store's answer to it was lost.
    if turn.get("holder") == token or (left <= 0 and next(iter(line), token) == token):
        line.pop(token, None)
        turn.update(holder=token, line=line)
        renew(turn, now, token=token, delay=delay)
        return None
    if left <= 0 or (turn.get("holder") and left > turn["delay"]):
        # The next turn comes a delay after this one ends, so asking that often misses nothing.
        wait = Wait(min(max(delay, 0.05), 2.0), 0)
    else:
        wait = Wait(left, turn["delay"])
    if wait.length <= max_delay:
        line[token] = now + wait.seconds + _LATENESS_ALLOWED
    turn.update(line=line, expires_at=max([now + left, *line.values()]))
    return wait


def renew(turn: Document, now: float, *, token: str, delay: float) -> None:
    if turn.get("holder") == token:
        _free_at(turn, now + LEASE_SECONDS + delay, delay)


def release(turn: Document, now: float, *, token: str, delay: float) -> None:
    """End a turn. One whose lease was lost was a visit all the same."""
    if turn.get("holder") == token:
        turn["holder"] = None
        _free_at(turn, now + delay, delay)
    elif now + delay > turn.get("free_at", 0):
        _free_at(turn, now + delay, delay)


def add_pause(pauses: Document, now: float, *, host: str, seconds: float) -> None:
    hosts = {name: pause for name, pause in pauses.get("hosts", {}).items() if pause[0] > now}
    hosts[host] = max(hosts.get(host, [0, 0]), [now + seconds, seconds])
    pauses.update(hosts=hosts, expires_at=max(until for until, _ in hosts.values()))


def current_pauses(pauses: Document, now: float) -> dict[str, Wait]:
    return {
        host: Wait(until - now, length, is_pause=True)
        for host, (until, length) in pauses.get("hosts", {}).items()
        if until > now
    }


def _free_at(turn: Document, when: float, delay: float) -> None:
    turn.update(free_at=when, delay=delay, expires_at=max([when, *turn.get("line", {}).values()]))
