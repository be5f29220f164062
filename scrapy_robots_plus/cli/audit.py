"""Works out a trail's verdicts and gaps again, from the files and the times in it alone."""

from base64 import b64decode
from collections import Counter, deque
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from ..directives.tdmrep import TdmRep
from ..politeness.fetching import FetchedFile
from ..politeness.rules import Rules
from ..settings import Config
from ..urls import Site, is_loopback, require_site

ROUNDING = 1e-5
# Between runs, whose clocks differ a little, and to which a pause takes a moment to spread.
CLOCK_SKEW, PAUSE_SPREADS = 0.05, 1.0
PAUSES_KEPT = 20
PARSED_FILES = 2000

Event = dict[str, Any]


class _Span(NamedTuple):
    """A paced request with its delay, or a pause with its length."""

    run: str
    started: float
    ended: float
    seconds: float


class Audit:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._runs: dict[str, Config] = {}
        self._bodies: dict[str, bytes] = {}
        self._files: dict[tuple[str, str, str], FetchedFile] = {}  # by run, origin and hash
        self._tdmreps: dict[tuple[str, str], bytes] = {}
        self._last: dict[str, _Span] = {}
        self._pauses: dict[str, deque[_Span]] = {}  # the latest few
        self._without_store: set[str] = set()
        self._parse = lru_cache(PARSED_FILES)(self._rules)

    def add(self, event: Event) -> list[str]:
        """What does not hold, given the events before this one."""
        kind = event["event"]
        if "run" not in event and kind in ("fetch", "denial", "dropped_item", "dropped_nofollow"):
            self.counts["earlier lines"] += 1
            return []
        if kind == "run":
            return self._run(event)
        if event["run"] not in self._runs:
            return ["the start of its run is not in the trail"]
        if kind == "request":
            return self._request(event)
        if kind in ("rules", "tdmrep"):
            return self._file(event)
        if kind == "pause":
            host = self._pace_name(event, require_site(event["url"]))
            started, seconds = event["started"], event["seconds"]
            pause = _Span(event["run"], started, started + seconds, seconds)
            self._pauses.setdefault(host, deque(maxlen=PAUSES_KEPT)).append(pause)
        is_by_rules = event.get("reason") == "purpose" and "sha256" in event
        if event.get("reason") == "disallowed" or (kind == "denial" and is_by_rules):
            return self._denial(event)
        return []

    def _pace_name(self, event: Event, site: Site) -> str:
        """With no store set, runs keep the ports of loopback apart."""
        name = self._runs[event["run"]].pace_name(site)
        is_apart = event["run"] in self._without_store and is_loopback(name)
        return f"{name} {site.port}" if is_apart else name

    def _run(self, event: Event) -> list[str]:
        self.counts["runs"] += 1
        if not event.get("has_store"):
            self._without_store.add(event["run"])
        self._runs[event["run"]] = Config(
            purposes=tuple(event["purposes"]),
            also_obey=tuple(event["also_obey"]),
            disallow_statuses=frozenset(event["disallow_statuses"]),
            ignore_hosts=frozenset(event["ignore_hosts"]),
            obey_crawl_delay=bool(event["obey_crawl_delay"]),
            pace_by=event["pace_by"],
        )
        return [] if event["obey"] else ["this run had ROBOTSTXT_OBEY off, and lists no requests"]

    def _file(self, event: Event) -> list[str]:
        digest, origin = event["sha256"], require_site(event["url"]).origin
        if "text" in event or "base64" in event:
            body = event["text"].encode() if "text" in event else b64decode(event["base64"])
            if sha256(body).hexdigest() != digest:
                return [f"the text of {origin}'s file does not have its hash"]
            self._bodies.setdefault(digest, body)
        if digest not in self._bodies:
            return [f"the text of {origin}'s file is not in the trail"]
        if event["event"] == "tdmrep":
            self._tdmreps[event["run"], origin] = self._bodies[digest]
        else:
            about = event["status"], 0, self._bodies[digest], event["charset"], event["truncated"]
            self._files[event["run"], origin, digest] = FetchedFile("", *about)
        return []

    def _rules(self, run: str, file: FetchedFile, tdmrep: bytes) -> Rules:
        rules = Rules.under(self._runs[run], file)
        rules.tdmrep = TdmRep(tdmrep)
        return rules

    def _rules_of(self, event: Event, site: Site) -> Rules | None:
        run = event["run"]
        file = self._files.get((run, site.origin, event.get("sha256", "")))
        return self._parse(run, file, self._tdmreps.get((run, site.origin), b"")) if file else None

    def _denial(self, event: Event) -> list[str]:
        self.counts["denials"] += 1
        rules = self._rules_of(event, require_site(url := event["url"]))
        if rules is None:
            return [f"{url} was denied under a robots.txt that is not in the trail"]
        denial = rules.denial(url, event["agent"], self._runs[event["run"]].purposes)
        return [] if denial else [f"{url} was denied, but is allowed"]

    def _request(self, event: Event) -> list[str]:
        config, site = self._runs[event["run"]], require_site(url := event["url"])
        self.counts["requests"] += 1
        if bypass := event.get("bypass"):
            self.counts["bypassed"] += 1
            is_sound = bypass != "ROBOTS_PLUS_IGNORE_HOSTS" or config.ignores(site)
            return [] if is_sound else [f"{url} is not in its run's {bypass}"]
        if (rules := self._rules_of(event, site)) is None:
            return [f"{url} was sent under a robots.txt that is not in the trail"]
        denial = rules.denial(url, event["agent"], () if event.get("own") else config.purposes)
        problems = [f"{url} was sent, but is forbidden: {denial.detail}"] if denial else []
        verdict = rules.robots.explain(url, event["agent"])
        if not denial and event.get("rule") != verdict.rule:
            problems.append(f"{url} names another rule than the one that decides: {verdict}")
        is_read = (event["run"], site.origin) in self._tdmreps
        if config.reads_tdmrep and not (is_read or event.get("own") or event.get("within_page")):
            problems.append(f"{url} was sent under a tdmrep.json that is not in the trail")
        if config.obey_crawl_delay and not event.get("within_page"):
            span = _Span(
                event["run"], event["started"], event["ended"], rules.delay_seconds(event["agent"])
            )
            problems += self._timing(url, self._pace_name(event, site), span)
        return problems

    def _timing(self, url: str, host: str, span: _Span) -> list[str]:
        problems = []
        for pause in self._pauses.get(host, ()):
            is_own = pause.run == span.run
            begins = pause.started + (ROUNDING if is_own else PAUSE_SPREADS)
            if begins < span.started < pause.ended - CLOCK_SKEW:
                problems = [f"{url} was sent within a pause of {pause.seconds:g} s"]
        if span.seconds and (last := self._last.get(host)):
            self.counts["gaps"] += 1
            gap = max(span.started - last.ended, last.started - span.ended)
            delay = min(span.seconds, last.seconds)
            if not gap >= delay - (ROUNDING if last.run == span.run else CLOCK_SKEW):
                problems.append(
                    f"{url} came {gap:.3f} s after another, with a delay of {delay:g} s"
                )
        if span.seconds:
            self._last[host] = span
        return problems
