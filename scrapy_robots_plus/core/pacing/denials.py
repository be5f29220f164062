"""The words for a request that is given up, with the way out."""

from ...robotstxt.text import printable
from ...settings import Config
from ...urls import Site
from ..rules.outages import Outage
from ..rules.rules import Denial
from .answers import NotNow, Suspension
from .pauses import Pause
from .state import Host, RequestState

_RAISE_IT = "Raise that setting, or set it to None"


def denial_for(state: RequestState, suspension: Suspension, config: Config, now: float) -> Denial:
    host, outage = state.origin.host, suspension.outage
    if suspension.kind is NotNow.OUTAGE and outage:
        return unreachable(state.origin.site, outage)
    if outage and outage.asked_for and outage.last and outage.last.named_by:
        asked = f"the site has asked for pauses for {now - outage.began_at:.0f} s"
        return Denial("delay_too_long", f"{asked}. {outage.last.named_by.advice(host.site)}")
    if outage:
        return Denial("overloaded", f"pages gave {outage.cause} for {now - outage.began_at:.0f} s")
    if suspension.kind is NotNow.SENT_TOO_OFTEN:
        return Denial("overloaded", "the request has failed too often for one run")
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
    detail = f"asks for {host.delay:g} s, {limit}. {_RAISE_IT}, to wait"
    detail += ". If the site has agreed to less, give it a delay in ROBOTS_PLUS_SITES"
    line = state.rules and state.rules.robots.group(state.agent).records.delay_line
    if line and host.delay == state.delay:
        detail = f"{printable(str(line))} (line {line.number}) {detail}"
        return Denial("delay_too_long", detail, str(line), line.number)
    return Denial("delay_too_long", f"the site {detail}")


def unreachable(site: Site, outage: Outage) -> Denial:
    detail = outage.describe(site)
    if not outage.is_final:
        detail += (
            '. To go on without it, give the site if_unreachable = "allow" in ROBOTS_PLUS_SITES'
        )
    return Denial("unreachable", detail)


def pause_advice(host: Host, pause: Pause) -> str:
    """Who asked for a pause, how far it reaches, and how to clear it."""
    reach = "" if pause is host.pause else f"Only {printable(pause.paths)} is paused. "
    if pause.cause:
        return reach + pause.cause.advice(host.site)
    return f"{reach}To clear it, run `robots-plus forget {printable(host.site.host)}`"
