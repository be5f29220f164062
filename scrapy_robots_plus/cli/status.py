"""robots-plus status"""

import heapq
from argparse import Namespace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ..robotstxt.text import printable
from .fleet import queues_at
from .terminal import coloured, print_json

if TYPE_CHECKING:
    from ..stores.redis_queue import RedisQueue

SITES_SHOWN = 10


def run(options: Namespace) -> int:
    with queues_at(options.store_url, options.key) as queues:
        states = [_state(queue) for queue in queues]
    if options.json:
        print_json(states)
    else:
        print("\n\n".join(map(_as_text, states)) or "No PoliteRedisQueue has anything there.")
    return 0


def _state(queue: "RedisQueue") -> dict[str, Any]:
    fleet = queue.heartbeat()
    slowest = heapq.nlargest(SITES_SHOWN, queue.paced_sites(), key=lambda site: site[1] * site[2])
    return {
        "key": queue.key,
        "workers": len(fleet.alive),
        "queued": fleet.queued,
        "claimed": fleet.claimed,
        "sites": fleet.sites,
        "sites_set_aside": fleet.set_aside,
        "slowest": [
            {"site": name.decode(), "delay": delay, "queued": size, "seconds_left": delay * size}
            for name, delay, size in slowest
        ],
    }


def _as_text(state: dict[str, Any]) -> str:
    lines = [
        coloured(printable(state["key"]), "bold"),
        "  workers: {workers}, queued: {queued:,}, claimed: {claimed:,}".format(**state),
        "  sites: {sites:,}, of which set aside: {sites_set_aside:,}".format(**state),
    ]
    for site in state["slowest"]:
        left = timedelta(seconds=round(min(site["seconds_left"], 1e12)))
        pace = f"delay {site['delay']:g} s, {site['queued']:,} queued, {left} left"
        lines.append(f"  {printable(site['site'])}: {pace}")
    return "\n".join(lines)
