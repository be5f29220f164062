"""What the client says about a URL."""

from typing import Any, NamedTuple

from ..core.denials import unreachable
from ..core.rules.outages import Outage
from ..core.rules.rules import Denial, Reason, Rules, exclusion
from ..features.budgets.hours import Hours
from ..features.budgets.schedule import closure
from ..features.purposes.labels import Preference
from ..features.purposes.policy import PurposePolicy, preferences
from ..robotstxt import RobotsTxt
from ..settings import Config
from ..urls import Site, require_site, site_of, without_credentials

ANY_SITE = Site("http://-", "-")  # A bare path has no site, so only the terms for * apply to it.
SITE_IS_DOWN = ("unreachable", "overloaded")  # Libraries raise these as connection errors.


class Decision(NamedTuple):
    """Whether a URL may be crawled, and why. `reason` is None if it may."""

    url: str
    allowed: bool
    reason: Reason | None
    detail: str
    status: int | None = None
    group: str | None = None
    rule: str | None = None
    line: int | None = None
    delay: float | None = None
    preferences: tuple[Preference, ...] = ()
    visit_time: str | None = None  # The hours that the site asks for.

    def __bool__(self) -> bool:
        return self.allowed


class RobotsUnreachable(OSError):
    """A site's robots.txt could not be had, so nothing on the site may be crawled."""


class RobotsRefused(Exception):
    """A URL that may not be requested. `decision` says why."""

    def __init__(self, decision: Decision) -> None:
        self.decision, self.args = decision, (decision,)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves out the library's request, and with it any login."""
        return type(self), (self.decision,)

    def __str__(self) -> str:
        return f"{self.decision.url}: {self.decision.detail}"


class CertificateRefused(RobotsRefused):
    """The site's robots.txt could not be read, since its certificate was not accepted."""


def robots_txt_of(site: Site, rules: Rules | Outage | None) -> RobotsTxt:
    if rules is None:
        raise RobotsUnreachable(
            f"ROBOTS_PLUS_SITES excludes {site.origin}, or it is outside its hours"
        )
    if isinstance(rules, Outage):
        raise RobotsUnreachable(rules.describe(site))
    return rules.robots


def explain(url: str, agent: str, rules: Rules | Outage | None, config: Config) -> Decision:
    """What `rules` say about `url`. `rules` is None for a host that is not checked."""
    url = without_credentials(url)
    terms = config.terms_of(site_of(url) or ANY_SITE)
    if excluded := exclusion(terms, url):
        return Decision(url, False, "excluded", excluded.detail, rule=excluded.rule)
    is_checked = (site := site_of(url)) is not None and not config.ignores(site)
    if rules is None and is_checked and terms.hours:
        closed = closure(terms.hours, None)
        detail = closed.detail if closed else "the site was outside its hours a moment ago"
        return Decision(url, False, "delay_too_long", f"{detail}. Its robots.txt was not asked for")
    if rules is None:
        return Decision(url, True, None, "the host is in ROBOTS_PLUS_IGNORE_HOSTS")
    if isinstance(rules, Outage):
        return Decision(url, False, "unreachable", unreachable(require_site(url), rules).detail)
    status, policy = rules.file.status, PurposePolicy(config.purposes)
    denial = rules.denial(url, agent, terms) or policy.denial(rules, url, agent, terms)
    if 0 in (terms.max_pages, terms.max_bytes) and not denial:
        denial = Denial("budget", f"the site's terms allow no request: {terms}")
    if policy.extra_file(terms) and rules.extra_file is None and not denial:
        detail = "its tdmrep.json cannot be read yet, since the site asks for a wait"
        return Decision(url, False, "unreachable", detail, status)
    delay = terms.delay_instead_of(rules.delay_seconds(agent)) or None
    if rules.is_done_without and not denial:
        detail = f"robots.txt cannot be read, and the site's terms do without it: {terms}"
        return Decision(url, True, None, detail, delay=delay)
    if status >= 400:
        detail = f"robots.txt answered {rules.file.status_text}, so everything is allowed"
        reason, detail = (denial.reason, denial.detail) if denial else (None, detail)
        return Decision(url, not denial, reason, detail, status, delay=delay)
    verdict = rules.robots.explain(url, agent)
    if not (denial or verdict):
        return Decision(url, True, None, f"the site's terms say {terms}", status, delay=delay)
    decided_by = denial or verdict
    return Decision(
        url=url,
        allowed=not denial,
        reason=denial.reason if denial else None,
        detail=denial.detail if denial else str(verdict),
        status=status,
        group=verdict.group,
        rule=decided_by.rule,
        line=decided_by.line,
        delay=delay,
        preferences=tuple(preferences(rules, url, agent)),
        visit_time=str(Hours(*asked)) if (asked := rules.robots.visit_time(agent)) else None,
    )
