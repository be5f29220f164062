"""Works out a trail's verdicts and gaps again, from the files and the times in it alone."""

import math
from base64 import b64decode
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from ...core.pacing.pauses import WHOLE_HOST, bare_path_of, covers
from ...core.rules.failures import LONGEST_PAUSE
from ...core.rules.rules import Rules, delay_in_force, exclusion
from ...features.budgets.audit import LimitsAudit
from ...features.purposes.policy import PurposePolicy
from ...settings import Config
from ...terms import NO_TERMS, Terms
from ...urls import Site, is_loopback, site_of, without_www
from . import Event, Problem
from .files import Files, InForce

ROUNDING = 1e-5
# Two runs' clocks differ a little, and a pause takes a moment to reach another run.
CLOCK_SKEW, PAUSE_SPREADS = 0.05, 1.0
LATEST_LINE = 600.0  # A request's line is written at its end, up to this long after its start.


class _Span(NamedTuple):
    """A paced request with its delay, or a pause with its length."""

    run: str
    started: float
    ended: float
    seconds: float
    paths: str = WHOLE_HOST
    origin: str = ""


class Audit:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._runs: dict[str, Config] = {}
        self.files = Files(self._runs)
        # A key is a run, an origin and a hash.
        self._in_force: dict[tuple[str, str, str], InForce] = {}
        # The hashes of each tdmrep.json of a run and an origin, with the time when each was read.
        self._tdmreps: dict[tuple[str, str], list[tuple[float, str]]] = {}
        self._terms: dict[tuple[str, int], Terms] = {}
        self._last: dict[str, _Span] = {}
        self._pauses: dict[str, list[_Span]] = {}  # Each host's pauses, until they are long over.
        # The delays that edits of the terms gave each origin.
        self._edits: dict[str, list[_Span]] = {}
        self._addresses: dict[tuple[str, str], str] = {}  # A key is a run and a host.
        self._limits = LimitsAudit()
        self._starts: dict[str, Event] = {}  # The "run" event of each run.

    def add(self, event: Event, place: tuple[str, int]) -> list[str]:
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
            return self._request(event, place)
        if kind in ("rules", "tdmrep"):
            return self._file(event)
        if kind in ("pause", "pause_ended"):
            for host in self._pace_names(event, _site_in(event["url"])):
                self._pauses[host] = _pauses_after(event, self._pauses.get(host, []))
        if kind == "pause_ended":
            # Hosts that share a pace are forgotten together, and the event names only one.
            is_alone = self._runs[event["run"]].pace_by == "host"
            site = _site_in(event["url"]) if is_alone else None
            self._limits.forgotten(event["run"], site, event["ended"])
        if kind == "delay":
            edit = _Span(event["run"], event["started"], event["started"], event["seconds"])
            self._edits.setdefault(event["url"], []).append(edit)
        if kind == "terms":
            self._terms[event["run"], event["number"]] = Terms.from_json(event["terms"])
        self.counts["denials"] += kind == "denial" or event.get("reason") == "disallowed"
        is_by_rules = event.get("reason") == "purpose" and "sha256" in event
        if event.get("reason") == "disallowed" or (kind == "denial" and is_by_rules):
            return self._denial(event, place)
        return []

    def remaining_problems(self) -> Iterator[Problem]:
        for rules, (event, place) in self.files.those_put_off():
            yield from (Problem(place[0], place[1], one) for one in self._verdict(event, rules))

    def _pace_names(self, event: Event, site: Site) -> list[str]:
        """Any two runs share a host, but the ports of loopback only through a store."""
        host, run = without_www(site.host), event["run"]
        own = self._addresses.get((run, host)) or self._runs[run].pace_name(site)
        if not is_loopback(host):
            return list({host, own})
        has_store = self._starts[event["run"]].get("has_store")
        return [f"{host} {site.port}", *([own] if has_store else [])]

    def _run(self, event: Event) -> list[str]:
        self.counts["runs"] += 1
        self._starts[event["run"]] = event
        self._runs[event["run"]] = Config(
            purposes=tuple(event["purposes"]),
            also_obey=tuple(event["also_obey"]),
            disallow_statuses=frozenset(event["disallow_statuses"]),
            ignore_hosts=frozenset(event["ignore_hosts"]),
            obey_crawl_delay=bool(event["obey_crawl_delay"]),
            pace_by=event["pace_by"],
        )
        return (
            [] if event["obey"] else ["this run had ROBOTSTXT_OBEY off, so it read no robots.txt"]
        )

    def _file(self, event: Event) -> list[str]:
        digest, origin = event["sha256"], _site_in(event["url"]).origin
        if "text" in event or "base64" in event:
            body = event["text"].encode() if "text" in event else b64decode(event["base64"])
            if sha256(body).hexdigest() != digest:
                return [f"the text of {origin}'s file does not have its hash"]
            self.files.add_body(digest, body)
        elif self.files.body(digest) is None:
            return [f"the text of {origin}'s file is not in the trail"]
        if event["event"] == "tdmrep":
            self.counts["unread tdmreps"] += "error" in event
            read_at = datetime.fromisoformat(event["time"]).timestamp()
            self._tdmreps.setdefault((event["run"], origin), []).append((read_at, digest))
        else:
            about = event["status"], event["charset"], event["truncated"]
            self._in_force[event["run"], origin, digest] = InForce(event["run"], digest, *about)
        return []

    def _file_of(self, event: Event, site: Site) -> InForce | None:
        file = self._in_force.get((event["run"], site.origin, event.get("sha256", "")))
        if not (file and (tdmreps := self._tdmreps.get((event["run"], site.origin)))):
            return file
        # A request's line is written at its end, by when a newer file may have been read.
        started = event.get("started", math.inf)
        known = (digest for read_at, digest in reversed(tdmreps) if read_at <= started)
        return file._replace(tdmrep=next(known, tdmreps[0][1]))

    def _terms_of(self, event: Event) -> Terms:
        return self._terms.get((event["run"], event.get("terms", -1)), NO_TERMS)

    def _check(self, event: Event, file: InForce, place: tuple[str, int]) -> list[str]:
        if rules := self.files.at_hand(file):
            return self._verdict(event, rules)
        needed = ("event", "run", "url", "agent", "rule", "terms", "own")
        self.files.put_off(file, ({name: event[name] for name in needed if name in event}, place))
        return []

    def _verdict(self, event: Event, rules: Rules) -> list[str]:
        url, agent, terms = event["url"], event["agent"], self._terms_of(event)
        purposes = () if event.get("own") else self._runs[event["run"]].purposes
        excluded = None if event.get("own") else exclusion(terms, url)
        denial = excluded or rules.denial(url, agent, terms)
        denial = denial or PurposePolicy(purposes).denial(rules, url, agent, terms)
        if event["event"] != "request":
            return [] if denial else [f"{url} was denied, but is allowed"]
        if denial:
            return [f"{url} was sent, but is forbidden: {denial.detail}"]
        if event.get("rule") != (verdict := rules.robots.explain(url, agent)).rule:
            return [f"{url} names another rule than the one that decides: {verdict}"]
        return []

    def _denial(self, event: Event, place: tuple[str, int]) -> list[str]:
        if (file := self._file_of(event, _site_in(url := event["url"]))) is None:
            return [f"{url} was denied under a robots.txt that is not in the trail"]
        return self._check(event, file, place)

    def _request(self, event: Event, place: tuple[str, int]) -> list[str]:
        config, site = self._runs[event["run"]], _site_in(url := event["url"])
        self.counts["requests"] += 1
        if "address" in event:
            self._addresses[event["run"], without_www(site.host)] = event["address"]
        if bypass := event.get("bypass"):
            self.counts["bypassed"] += 1
            is_sound = bypass != "ROBOTS_PLUS_IGNORE_HOSTS" or config.ignores(site)
            return [] if is_sound else [f"{url} is not in its run's {bypass}"]
        if (file := self._file_of(event, site)) is None:
            return [f"{url} was sent under a robots.txt that is not in the trail"]
        problems, terms = self._check(event, file, place), self._terms_of(event)
        if event.get("within_page"):
            return problems
        asked_delay, visit_time = self.files.timing(file, event["agent"])
        problems += self._limits.problems(event, site, terms, visit_time)
        needs_tdmrep = PurposePolicy(config.purposes).extra_file(terms)
        if needs_tdmrep and not (file.tdmrep or event.get("own")):
            problems.append(f"{url} was sent under a tdmrep.json that is not in the trail")
        delay = delay_in_force(asked_delay, terms, config)
        if event.get("own") and url == site.robots_url:
            delay = min(delay, event["delay"])  # It may have left before the rules were known.
        span = _Span(event["run"], event["started"], event["ended"], delay, origin=site.origin)
        return problems + self._timing(url, self._pace_names(event, site), span)

    def _timing(self, url: str, hosts: list[str], span: _Span) -> list[str]:
        problems = []
        pauses = (pause for host in hosts for pause in self._pauses.get(host, ()))
        for pause in pauses if self._runs[span.run].obey_crawl_delay else ():
            # The releases that seal their runs also wait for a day at most.
            limit = LONGEST_PAUSE if self._starts[span.run].get("sealed") else pause.seconds
            is_own = pause.run == span.run
            begins = pause.started + (ROUNDING if is_own else PAUSE_SPREADS)
            ends = min(pause.ended, pause.started + limit) - CLOCK_SKEW
            if begins < span.started < ends and covers(pause.paths, bare_path_of(url)):
                problems = [f"{url} was sent within a pause of {pause.seconds:g} s"]
        earlier = filter(None, map(self._last.get, hosts))
        if span.seconds and (last := max(earlier, key=lambda one: one.ended, default=None)):
            self.counts["gaps"] += 1
            gap = max(span.started - last.ended, last.started - span.ended)
            edits = (one for one in self._edits.get(last.origin, ()) if one.started > last.started)
            delay = min(one.seconds for one in (span, last, *edits))
            if not gap >= delay - (ROUNDING if last.run == span.run else CLOCK_SKEW):
                problems.append(
                    f"{url} came {gap:.3f} s after another, with a delay of {delay:g} s"
                )
        if span.seconds:
            self._last |= dict.fromkeys(hosts, span)
        return problems


def _pauses_after(event: Event, pauses: list[_Span]) -> list[_Span]:
    if event["event"] == "pause_ended":
        end = event["ended"]
        return [one._replace(ended=end) if one.started < end < one.ended else one for one in pauses]
    started, seconds = event["started"], event["seconds"]
    pause = _Span(event["run"], started, started + seconds, seconds, event.get("paths", WHOLE_HOST))
    return [*(one for one in pauses if one.ended > started - LATEST_LINE), pause]


def _site_in(url: str) -> Site:
    if (site := site_of(url)) is None:
        raise ValueError("its URL has no site")
    return site
