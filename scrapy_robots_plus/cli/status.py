"""robots-plus status"""

import heapq
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from ..core.interfaces import Document, Store
from ..core.pacing import host_documents
from ..core.rules.failures import Cause
from ..robotstxt.text import printable
from ..settings import REDIS_SCHEMES
from ..stores import JOBDIR_FILE, QUEUED_SITES
from .named_stores import document_of, queues_at, stores_named
from .terminal import coloured, duration, print_json

if TYPE_CHECKING:
    from ..features.fleet.redis_queue import RedisQueue

SITES_SHOWN, PACED_SHOWN = 10, 50


def run(options: Namespace) -> int:
    states = []
    if is_redis := (options.store or "").startswith(REDIS_SCHEMES):
        with queues_at(options.store, options.key) as queues:
            states = [_state(queue) for queue in queues]
    with stores_named(options.store) as stores:
        sites, paced = _waiting_sites(stores), _paced_sites(stores)
        job = {} if is_redis else _state_of_job(stores)
    if options.json:
        found = {"waiting_sites": sites, "paced_sites": paced}
        print_json([state | found for state in states or [job] * bool(sites or paced or job)])
        return 0
    if is_redis:
        print("\n\n".join(map(_as_text, states)) or "No PoliteRedisQueue has anything there.")
    if job.get("queued_sites"):
        caveat = ", as last noted by a run that has not closed" if job["unclosed"] else ""
        print(f"The job's largest queues{caveat}:", *_largest_as_text(job), sep="\n")
    print("\n".join(map(_site_as_text, sites)) or "No pause or learned delay is stored.")
    for one in paced[:PACED_SHOWN]:
        print(f"{coloured(printable(one['site']), 'bold')}: paced, delay {one['delay']:g} s")
    if paced[PACED_SHOWN:]:
        print(f"and {len(paced) - PACED_SHOWN:,} more paced sites, which --json lists")
    return 0


def _state_of_job(stores: list[Store]) -> dict[str, Any]:
    """A job's queued sites. The result is empty unless a crawl has noted them in the store."""
    noted = document_of(stores[0], QUEUED_SITES) if stores else {}
    if "sites" not in noted:
        return {}
    return {
        "queued_sites": _largest_first(noted["sites"]),
        "unclosed": bool(noted.get("is_running")),
    }


def _largest_first(queued: Mapping[str, int]) -> list[dict[str, Any]]:
    return [{"site": site, "queued": size} for site, size in Counter(queued).most_common()]


def _largest_as_text(state: dict[str, Any]) -> list[str]:
    largest = state["queued_sites"][:SITES_SHOWN]
    return [f"  {site['queued']:>9,} queued  {printable(site['site'])}" for site in largest]


def _waiting_sites(stores: list[Store]) -> list[dict[str, Any]]:
    """The first store says which sites are of interest. The user's file may know of a `forget`."""
    found = []
    heeds_users_file = len(stores) > 1 and stores[0].name.endswith(JOBDIR_FILE)
    for key in stores[0].documents("host:") if stores else ():
        users = document_of(stores[1], key) if heeds_users_file else {}
        if site := stores[0].update(key, partial(_describe, users=users)):
            found.append({"site": key.removeprefix("host:").replace(" ", ":"), **site})
    return found


def _paced_sites(stores: list[Store]) -> list[dict[str, Any]]:
    """A turn is stored while a request is in flight, and for the delay after it."""
    found = []
    for key in stores[0].documents("turn:") if stores else ():
        if delay := document_of(stores[0], key).get("delay"):
            found.append({"site": key.removeprefix("turn:").replace(" ", ":"), "delay": delay})
    return sorted(found, key=lambda site: -site["delay"])


def _describe(own: Document, now: float, users: Document) -> dict[str, Any] | None:
    host = host_documents.of_a_job(own, users)  # This is a copy, so nothing is written.
    known = host_documents.read(host, now)
    backoff = known.backoff
    pause = max([known.pause.seconds if known.pause else 0, *known.fetch_after.values()])
    is_slowed = backoff is not None and (backoff.delay > 0 or backoff.refusals > 0)
    if not (pause or known.path_pauses or is_slowed or known.has_failed):
        return None
    return {
        "pause_seconds_left": round(pause, 1),
        "learned_delay": round(backoff.delay, 3) if backoff else 0,
        "failing_seconds": round(now - host["failing_since"]) if known.has_failed else None,
        "cause": host.get("pause_cause" if pause else "backoff_cause"),
        "paused_paths": [
            {
                "paths": paths,
                "seconds_left": round(left.seconds, 1),
                "cause": cause and cause._asdict(),
            }
            for paths, (left, cause) in known.path_pauses.items()
        ],
    }


def _site_as_text(site: dict[str, Any]) -> str:
    facts = []
    if seconds := site["pause_seconds_left"]:
        facts.append(f"paused, {duration(seconds)} left")
    for pause in site["paused_paths"]:
        facts.append(f"{printable(pause['paths'])} paused, {duration(pause['seconds_left'])} left")
    if site["learned_delay"]:
        facts.append(f"learned delay {site['learned_delay']:g} s")
    if site["failing_seconds"] is not None:
        facts.append(f"failing for at least {duration(site['failing_seconds'])}")
    causes = filter(None, (one["cause"] for one in (site, *site["paused_paths"])))
    cause = "".join(dict.fromkeys(f"\n  {Cause(**one)}" for one in causes))
    return f"{coloured(printable(site['site']), 'bold')}: {'; '.join(facts) or 'failing'}{cause}"


def _state(queue: "RedisQueue") -> dict[str, Any]:
    fleet = queue.heartbeat()
    slowest = heapq.nlargest(SITES_SHOWN, queue.paced_sites(), key=lambda site: site[1] * site[2])
    return {
        "key": queue.key,
        "workers": len(fleet.alive),
        "queued": fleet.queued,
        "claimed": fleet.claimed,
        "sites": fleet.sites,
        "sites_set_aside": fleet.suspended,
        "queued_sites": _largest_first(queue.queued_sites()),
        "slowest": [
            {"site": name.decode(), "delay": delay, "queued": size, "seconds_left": delay * size}
            for name, delay, size in slowest
        ],
    }


def _as_text(state: dict[str, Any]) -> str:
    lines = [
        coloured(printable(state["key"]), "bold"),
        "  workers: {workers}, queued: {queued:,}, claimed: {claimed:,}".format(**state),
        "  queues: {sites:,}, of which suspended: {sites_set_aside:,}".format(**state),
    ]
    for site in state["slowest"]:
        left = duration(site["seconds_left"])
        pace = f"delay {site['delay']:g} s, {site['queued']:,} queued, {left} at that pace"
        lines.append(f"  {printable(site['site'])}: {pace}")
    return "\n".join(lines + _largest_as_text(state))
