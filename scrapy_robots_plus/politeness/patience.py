"""How long a "not now" is waited for, once there is nothing else to do."""

import math
from collections import Counter
from collections.abc import Mapping

from .engine import Setback
from .outages import LATER_RETRY, Outage
from .replies import LONGEST_FOR_ONE_URL, Replies
from .state import Origin, Visit

LEAST_FOR_ROBOTS_TXT = 20.0
LEAST_FOR_PAGES = 120.0
LONGEST_ACROSS_RUNS = 7 * 86400.0


def deadlines(
    replies: Replies, backlog: Mapping[Visit, int], now: float, idle_since: float = -math.inf
) -> dict[Visit, float]:
    """Until when each visit that has a setback is worth waiting for.

    `backlog` says how many requests each stands for. A failing site is hurried when its next try is
    due, and its time is not up until one has been made at the end.
    """
    politeness, config = replies.politeness, replies.politeness.config
    setbacks = {visit: found for visit in backlog if (found := politeness.setback(visit, now))}
    groups = {
        outage: None if outage in politeness.unanswered else outage
        for setback in setbacks.values()
        if (outage := setback.outage)
    }
    requests: Counter[Outage | None] = Counter()
    began_at: dict[Outage | None, float] = {}
    for visit, setback in setbacks.items():
        if setback.outage:
            group = groups[setback.outage]
            requests[group] += backlog[visit]
            began_at[group] = min(began_at.get(group, math.inf), setback.outage.began_at)

    due: dict[Outage, Origin] = {}

    def deadline(visit: Visit, setback: Setback) -> float:
        outage = setback.outage
        if setback.reason == "delay":
            return -math.inf
        if setback.reason == "store":
            return now - setback.waited + config.max_pause
        if config.interactive and outage and outage.attempts >= (2 if outage.unresolved else 4):
            return -math.inf
        if outage is None or outage.asked_for:
            left = max(setback.until - now, 0)
            waited = min(setback.waited, now - idle_since)
            return now + max(left, 1) if waited + left <= config.max_pause else -math.inf
        group = groups[outage]
        seconds = LEAST_FOR_ROBOTS_TXT if setback.reason == "outage" else LEAST_FOR_PAGES
        end = began_at[group] + min(max(seconds, requests[group]), config.max_pause)
        if len(outage.urls) == 1 and requests[group] == 1:
            end = min(end, outage.began_at + LONGEST_FOR_ONE_URL)
            outage.is_overdue = now >= end
            if outage.is_overdue:
                due[outage] = visit.origin
                return now + 1
        if outage.tried_at >= end:
            return end
        if now >= end or (group and now >= outage.tried_at + LATER_RETRY - 1):
            due[outage] = visit.origin
        return max(end, now + 1)

    ends = {visit: deadline(visit, setback) for visit, setback in setbacks.items()}
    for outage, origin in due.items():
        replies.hurry(origin, outage)
    return ends
