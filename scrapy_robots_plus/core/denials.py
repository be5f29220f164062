"""The words for a request that is given up, with the way out."""

from ..robotstxt.lines import Line
from ..robotstxt.text import printable
from ..urls import Site
from .host import Host
from .origin import Origin
from .pacing.answers import NotNow, Suspension
from .pacing.pauses import Pause
from .rules.outages import Outage
from .rules.rules import Denial

_RAISE_IT = "Raise that setting, or set it to None"


def denial_for(origin: Origin, suspension: Suspension, now: float, line: Line | None) -> Denial:
    """The denial for a suspension. `line` is the line of robots.txt that asks for the delay."""
    host, outage, config = origin.host, suspension.outage, origin.config
    if suspension.kind is NotNow.OUTAGE and outage:
        return unreachable(origin.site, outage)
    if outage and outage.asked_for and outage.last and outage.last.named_by:
        asked = f"the site has asked for pauses for {now - outage.began_at:.0f} s"
        return Denial("delay_too_long", f"{asked}. {outage.last.named_by.advice(host.site)}")
    if outage:
        return Denial("overloaded", f"pages gave {outage.cause} for {now - outage.began_at:.0f} s")
    if suspension.kind is NotNow.SENT_TOO_OFTEN:
        return Denial("overloaded", "the request has failed too often for one run")
    if suspension.kind is NotNow.CLOSED:
        limit = f"ROBOTS_PLUS_MAX_PAUSE ({config.max_pause:g} s)"
        detail = f"{suspension.detail}, which is further off than {limit}. {_RAISE_IT}, to wait"
        return Denial("delay_too_long", detail, f"hours {origin.terms.hours} in ROBOTS_PLUS_SITES")
    if suspension.kind is NotNow.STORE:
        detail = f"the store that holds the workers' turns is away for {suspension.waited:.0f} s"
        return Denial("unreachable", detail)
    if pause := suspension.pause:
        earlier = f" after {suspension.waited:.0f} s of pauses" if suspension.waited else ""
        limit = f"more than ROBOTS_PLUS_MAX_PAUSE ({config.max_pause:g} s). {_RAISE_IT}"
        if suspension.waited + suspension.until - now <= config.max_pause:
            limit = "which is too long for a single request. Set ROBOTS_PLUS_MAX_PAUSE to None"
        detail = f"the site asks for {pause.length:g} s{earlier}, {limit}, to wait"
        return Denial("delay_too_long", f"{detail}. {pause_advice(host, pause)}")
    limit = f"more than ROBOTS_PLUS_MAX_DELAY ({config.max_delay:g} s)"
    detail = f"asks for {host.gate.delay:g} s, {limit}. {_RAISE_IT}, to wait"
    detail += ". If the site has agreed to less, give it a delay in ROBOTS_PLUS_SITES"
    if line:
        detail = f"{printable(str(line))} (line {line.number}) {detail}"
        return Denial("delay_too_long", detail, str(line), line.number)
    who = "the site" if origin.delay >= host.gate.delay else "a site that shares its pace"
    return Denial("delay_too_long", f"{who} {detail}")


def unreachable(site: Site, outage: Outage) -> Denial:
    detail = outage.describe(site)
    if not outage.is_final:
        detail += (
            '. To go on without it, give the site if_unreachable = "allow" in ROBOTS_PLUS_SITES'
        )
    return Denial("unreachable", detail)


def pause_advice(host: Host, pause: Pause) -> str:
    """Who asked for a pause, how far it reaches, and how to clear it."""
    reach = (
        "" if pause is host.gate.pauses.of_host else f"Only {printable(pause.paths)} is paused. "
    )
    if pause.cause:
        return reach + pause.cause.advice(host.site)
    return f"{reach}To clear it, run `robots-plus forget {printable(host.site.host)}`"
