"""What the client says about a URL."""

from typing import NamedTuple

from ..directives import Preference
from ..politeness.outages import Outage
from ..politeness.rules import Reason, Rules
from ..settings import Config
from ..urls import require_site, without_credentials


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

    def __bool__(self) -> bool:
        return self.allowed


class RobotsUnreachable(OSError):
    """A site's robots.txt could not be had, so nothing on the site may be crawled."""


class RobotsRefused(Exception):
    """A URL that may not be requested. `decision` says why."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"{self.decision.url}: {self.decision.detail}"


def explain(url: str, agent: str, rules: Rules | Outage | None, config: Config) -> Decision:
    """What `rules` say about `url`. `rules` is None for a host that is not checked."""
    url = without_credentials(url)
    if rules is None:
        return Decision(url, True, None, "the host is in ROBOTS_PLUS_IGNORE_HOSTS")
    if isinstance(rules, Outage):
        return Decision(url, False, "unreachable", rules.describe(require_site(url)))
    status, denial = rules.file.status, rules.denial(url, agent, config.purposes)
    if config.reads_tdmrep and rules.tdmrep is None and not denial:
        detail = "its tdmrep.json cannot be read yet, since the site asks for a wait"
        return Decision(url, False, "unreachable", detail, status)
    if status >= 400:
        detail = f"robots.txt answered {rules.file.status_text}, so everything is allowed"
        reason, detail = (denial.reason, denial.detail) if denial else (None, detail)
        return Decision(url, not denial, reason, detail, status)
    verdict = rules.robots.explain(url, agent)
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
        delay=rules.delay_seconds(agent) or None,
        preferences=tuple(rules.preferences(url, agent)),
    )
