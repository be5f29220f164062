"""The audit trail: a line of JSON for each event, written as it happens.

It holds all that `robots-plus verify` needs, and a report page is drawn from the same events.
docs/formats.md has the format.
"""

import json
import logging
import math
import time
from base64 import b64encode
from contextlib import suppress
from datetime import datetime, timezone
from hashlib import sha256
from importlib.metadata import version
from io import FileIO
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...core.host import Host
from ...core.origin import Origin
from ...core.pacing.pauses import WHOLE_HOST
from ...core.request import RequestState
from ...core.rules.fetching import FetchedFile, Outcome
from ...core.rules.rules import Denial, ExtraFile, Rules
from ...core.stores.sqlite import close_with
from ...crawl.common.messages import config_of, default_agent, fixed_agent, request_states
from ...crawl.compat import hooks
from ...crawl.interfaces import Observer
from ...crawl.reports.sites import get_sites
from ...settings import PRIVATE_STORE, Config, obeys_robots_txt, uses_scrapy_redis
from ...terms import NO_TERMS, Terms
from ...urls import Site, is_address, site_of, without_credentials, without_query
from ..signing import Signs
from .report_page import Report

logger = logging.getLogger(__name__)

_SETTINGS = (
    *("purposes", "also_obey", "obey_crawl_delay", "pace_by", "check_subresources"),
    *("disallow_statuses", "ignore_hosts", "cache_ttl", "max_size"),
)
_encode = json.JSONEncoder(check_circular=False, default=sorted).encode


class Trail(Observer):
    def __init__(
        self, crawler: Crawler, paths: list[Path], config: Config, signer: Signs | None
    ) -> None:
        self._signer = signer
        self._crawler, self._run = crawler, uuid4().hex[:8]
        self._files: list[FileIO] = []
        # The offset is taken once, so that no change of the clock alters a gap.
        self._epoch = time.time() - time.monotonic()
        self._hashes: WeakKeyDictionary[Rules, str] = WeakKeyDictionary()
        self._tdmreps: WeakSet[ExtraFile] = WeakSet()
        self._written: set[str] = set()
        self._digest = sha256()
        self._terms: dict[Terms, int] = {}
        self._pages = [path for path in paths if path.suffix.lower() == ".html"]
        self._report = Report() if self._pages else None
        for path in (path for path in paths if path not in self._pages):
            # Whole lines are appended, so that runs and workers can share a file.
            self._files.append(file := FileIO(path, "a+"))
            close_with(self, file.close)
            if path.is_file() and _ends_within_a_line(file):
                file.write(b"\n")  # A run was killed within a line.
        crawler.signals.connect(self._close, signals.spider_closed)
        if crawler.settings.getbool("HTTPCACHE_ENABLED"):
            crawler.signals.connect(self._note_if_cached, signals.response_received)
        agent = default_agent(crawler.settings, crawler.spider)
        self._write(
            "run",
            version=version("scrapy-robots-plus"),
            spider=getattr(crawler.spider, "name", None),
            agent=fixed_agent(crawler.settings) or agent,
            has_store=config.store != PRIVATE_STORE
            and bool(config.store or uses_scrapy_redis(crawler.settings)),
            sealed=True,
            obey=obeys_robots_txt(crawler.settings),
            **{name: getattr(config, name) for name in _SETTINGS},
        )

    def rules_found(self, site: Site, rules: Rules) -> None:
        self._rules_in_force(site, rules)

    def _rules_in_force(self, site: Site, rules: Rules) -> str:
        if (digest := self._hashes.get(rules)) is None:
            file = rules.file
            about = {"status": file.status, "charset": file.charset, "truncated": file.truncated}
            digest = self._hashes[rules] = self._write_file("rules", site, file.body, **about)
        if (tdmrep := rules.extra_file) and tdmrep not in self._tdmreps:
            self._tdmreps.add(tdmrep)
            error = {"error": tdmrep.error} if tdmrep.error else {}
            self._write_file("tdmrep", site, tdmrep.body, status=tdmrep.status, **error)
        return digest

    def sent(self, state: RequestState, ended_at: float) -> None:
        details: dict[str, Any] = {"bytes": state.size} if state.origin.budget else {}
        if state.counted_at is not None and state.counted_at > -math.inf:
            details["counted"] = self._date(state.counted_at)
        if state.origin.config.pace_by == "address" and is_address(state.origin.host.name):
            details["address"] = state.origin.host.name
        self._sent(state, state.started_at, ended_at, state.status, **details)

    def _sent(
        self,
        state: RequestState,
        started_at: float,
        ended_at: float,
        status: int | None,
        **details: Any,
    ) -> None:
        if not (rules := state.rules or state.origin.rules()) or (
            state.is_exempt and rules.denial(state.url, state.agent, terms=state.terms)
        ):
            self.bypassed(state.url, started_at, "a redirect of robots.txt", status)
            return
        verdict = rules.robots.explain(state.url, state.agent)
        self._write(
            "request",
            url=_without_secrets(state.url),
            agent=state.agent,
            started=self._date(started_at),
            ended=self._date(ended_at),
            sha256=self._rules_in_force(state.origin.site, rules),
            rule=verdict.rule,
            line=verdict.line,
            delay=state.delay,
            status=status,
            **self._numbered(state.terms),
            **details,
            **({"own": True} if state.is_exempt else {}),
        )

    def sent_within_page(self, state: RequestState) -> None:
        now = time.monotonic()
        self._sent(state, now, now, None, within_page=True)

    def bypassed(
        self, url: str, started_at: float, bypass: str | None, status: int | None = None
    ) -> None:
        started, ended = self._date(started_at), self._date(time.monotonic())
        url = _without_secrets(url, has_query=False)
        self._write("request", url=url, started=started, ended=ended, status=status, bypass=bypass)

    def _note_if_cached(self, response: Response, request: Request) -> None:
        if "cached" in response.flags and (state := request_states.get(request)):
            self._write("cached", url=_without_secrets(state.url))

    def opted_out(self, state: RequestState, denial: Denial) -> None:
        self._write("opt_out", url=_without_secrets(state.url), detail=denial.detail)

    def refused(self, state: RequestState, cause: str) -> None:
        url, delay = state.origin.site.origin, round(state.origin.host.learned_delay, 6)
        self._write("refusal", url=url, cause=cause, learned_delay=delay)

    def recovered(self, state: RequestState) -> None:
        url, delay = state.origin.site.origin, round(state.origin.host.learned_delay, 6)
        self._write("recovery", url=url, learned_delay=delay)

    def paused(self, site: Site, paths: str, seconds: float) -> None:
        started = self._date(time.monotonic())
        reach = {} if paths == WHOLE_HOST else {"paths": paths}
        self._write("pause", url=site.origin, started=started, seconds=seconds, **reach)

    def forgotten(self, host: Host) -> None:
        self._write("pause_ended", url=host.site.origin, ended=host.forgotten_at)

    def terms_changed(self, origins: list[Origin]) -> None:
        started = self._date(time.monotonic())
        for origin in origins:
            self._write("delay", url=origin.site.origin, started=started, seconds=origin.delay)

    def _date(self, at: float) -> float:
        return round(self._epoch + at, 6)

    def _numbered(self, terms: Terms) -> dict[str, int]:
        """Each set of terms is written once, and other events give its number."""
        if terms is NO_TERMS:
            return {}
        if terms not in self._terms:
            self._terms[terms] = len(self._terms)
            self._write("terms", number=self._terms[terms], terms=terms.stated())
        return {"terms": self._terms[terms]}

    def denied(
        self, kind: str, site: Site, url: str, denial: Denial, state: RequestState | None
    ) -> None:
        details, url = denial._asdict(), _without_secrets(url, has_query=state is not None)
        if state and state.rules:
            digest = self._rules_in_force(state.origin.site, state.rules)
            details |= {"agent": state.agent, "sha256": digest}
        if state:
            details |= self._numbered(state.terms)
        self._write("denial" if kind == denial.reason else f"dropped_{kind}", url=url, **details)

    def fetched(self, site: Site, outcome: Outcome) -> None:
        details: dict[str, Any]
        if isinstance(outcome, FetchedFile):
            details = {"sha256": sha256(outcome.body).hexdigest(), "bytes": len(outcome.body)}
        else:
            details = {"error": outcome.cause}
        self._write("fetch", url=site.robots_url, status=outcome.status, **details)

    def _write_file(self, event: str, site: Site, body: bytes, **details: Any) -> str:
        if (digest := sha256(body).hexdigest()) not in self._written:
            self._written.add(digest)
            try:
                details["text"] = body.decode()
            except UnicodeDecodeError:
                details["base64"] = b64encode(body).decode()
        self._write(event, url=site.origin, sha256=digest, **details)
        return digest

    def _write(self, event: str, **details: Any) -> None:
        self._append(self._line(event, details))

    def _line(self, event: str, details: dict[str, Any]) -> bytes:
        now = datetime.fromtimestamp(self._epoch + time.monotonic(), timezone.utc)
        stamp = now.isoformat(timespec="milliseconds")
        members = {"time": stamp, "event": event, "run": self._run, **details}
        if self._report:
            self._report.add(members)
        line = f"{_encode(members)}\n".encode()
        self._digest.update(line)
        return line

    def _append(self, line: bytes) -> None:
        for file in tuple(self._files):
            try:
                if file.write(line) != len(line):
                    raise OSError("the disk is full")
            except OSError as error:
                logger.error("The audit trail in %s ends here: %s", file.name, error)
                self._files.remove(file)
                with suppress(OSError):
                    file.close()

    def _close(self, reason: str) -> None:
        for row in get_sites(self._crawler):
            if row.state != "done":
                terms = self._numbered(config_of(self._crawler).terms_of(site_of(row.site)))
                self._write("left", url=row.site, state=row.state, queued=row.queued, **terms)
        left = hooks.stats_of(self._crawler).get_value("robots_plus/left", 0)
        # The digest covers this line too, as it stands without the digest and the signature.
        end = json.loads(self._line("end", {"finish_reason": reason, "left": left}))
        seal = self._signer.seal(self._digest.digest()) if self._signer else {}
        self._append(f"{_encode({**end, 'digest': self._digest.hexdigest(), **seal})}\n".encode())
        while self._files:
            with suppress(OSError):
                self._files.pop().close()
        for path in self._pages:
            assert self._report
            path.write_text(self._report.page(), encoding="utf-8", errors="replace")


def _ends_within_a_line(file: FileIO) -> bool:
    file.seek(max(file.tell() - 1, 0))
    return file.read(1) not in (b"", b"\n")


def _without_secrets(url: str, has_query: bool = True) -> str:
    """A query may hold an API's key, so it stays only where a verdict depends on it."""
    return without_credentials(url).partition("#")[0] if has_query else without_query(url)
