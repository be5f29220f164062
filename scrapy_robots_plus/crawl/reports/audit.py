"""The audit trail: a line of JSON for each fetch and each drop, written as it happens."""

import json
import logging
from contextlib import suppress
from datetime import datetime, timezone
from hashlib import sha256
from pathlib import Path
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler

from ...politeness.fetching import FetchedFile, Outcome
from ...politeness.rules import Denial
from ...urls import Site
from .. import events

logger = logging.getLogger(__name__)


class AuditTrail:
    def __init__(self, crawler: Crawler, path: Path) -> None:
        # Appended to, so that a resumed job keeps the trail of its earlier runs.
        self._file = path.open("a", encoding="ascii", buffering=1)
        crawler.signals.connect(self._fetched, events.fetched)
        crawler.signals.connect(self._denied, events.denied)
        crawler.signals.connect(self._close, signals.spider_closed)

    def _fetched(self, site: Site, outcome: Outcome) -> None:
        details: dict[str, Any]
        if isinstance(outcome, FetchedFile):
            details = {"sha256": sha256(outcome.body).hexdigest(), "bytes": len(outcome.body)}
        else:
            details = {"error": outcome.cause}
        self._write("fetch", url=site.robots_url, status=outcome.status, **details)

    def _denied(self, kind: str, url: str, denial: Denial) -> None:
        event = "denial" if kind == denial.reason else f"dropped_{kind}"
        self._write(event, url=url, **denial._asdict())

    def _write(self, event: str, **details: Any) -> None:
        if self._file.closed:
            return
        time = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        try:
            print(json.dumps({"time": time, "event": event, **details}), file=self._file)
        except OSError as error:
            logger.error("The audit trail in %s ends here: %s", self._file.name, error)
            self._close()

    def _close(self) -> None:
        with suppress(OSError):
            self._file.close()
