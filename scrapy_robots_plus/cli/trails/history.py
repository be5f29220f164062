"""One site's events in plain words."""

import re

from ...urls import site_of, without_www
from ..sources import typed_site
from . import Event


class History:
    def __init__(self, typed: str) -> None:
        site = typed_site(typed)
        self._host = without_www(site.host)
        self._port = site.port if re.search(r":\d+(/|$)", typed) else None

    def tell(self, event: Event) -> str | None:
        """Put an event in words, if it is of this site or of one of its subdomains."""
        site = site_of(event.get("url", ""))
        if site is None or not f".{site.host}".endswith(f".{self._host}"):
            return None
        if self._port not in (None, site.port):
            return None
        return f"{event['time'][:23].replace('T', ' ')} UTC  {_words(event)}"


def _words(event: Event) -> str:
    kind, url = event["event"], event["url"]
    answer = f", and got {event['status']}" if event.get("status") else ""
    if kind == "fetch":
        return f"Asked for {url}" + (answer or f", and got {event.get('error')}")
    if kind in ("rules", "tdmrep"):
        name = "robots.txt" if kind == "rules" else "tdmrep.json"
        if kind == "rules" and not event["status"]:
            return f"Went on without a robots.txt for {url}, as the user had chosen"
        return f"Went by the {name} of {url} whose SHA-256 starts with {event['sha256'][:12]}"
    if kind == "request" and event.get("bypass"):
        return f"Requested {url} without a check, by {event['bypass']}{answer}"
    if kind == "request":
        delay = f" with a delay of {event['delay']:g} s" if event.get("delay") else ""
        terms = " under the user's terms" if "terms" in event else ""
        again = " again, to test the site," if event.get("control") else ""
        return f"Requested {url}{again} as {event['agent']}{delay}{terms}{answer}"
    if kind == "pause":
        return f"Paused {event.get('paths', 'the host')} for {event['seconds']:g} s, as {url} asked"
    if kind == "refusal":
        return f"Slowed down for {url}, which gave {event['cause']}"
    if kind == "recovery":
        return f"Was served again by {url}, and kept a delay of {event['learned_delay']:g} s"
    if kind == "delay":
        return f"The user's terms changed the delay of {url} to {event['seconds']:g} s"
    if kind == "pause_ended":
        return f"The user had cleared what was learned of {url}"
    if kind == "left":
        return f"Ended with {event['queued']} requests left for {url}, which was {event['state']}"
    if kind == "cached":
        return f"Took {url} from the HTTP cache"
    if kind == "opt_out":
        return f"Was told not to use {url}: {event['detail']}"
    # Only a denial by the site's files has their hash.
    if kind == "denial" and event.get("reason") == "purpose" and "sha256" not in event:
        return f"Dropped the answer from {url}: {event.get('detail')}"
    if kind == "denial":
        return f"Did not request {url}: {event.get('detail')}"
    return f"Dropped something of {url} ({kind.removeprefix('dropped_')}): {event.get('detail')}"
