"""Warns of requests outside a site's Visit-time, which a crawl or a client need not obey."""

import logging
import time

from ...core.origin import Origin
from ...robotstxt.text import printable
from .hours import SITES_OWN, Hours

logger = logging.getLogger(__name__)

SITES_NAMED = 20


class VisitTimes:
    def __init__(self) -> None:
        self._named: set[str] = set()

    def warn_if_broken(self, origin: Origin) -> None:
        """The origin has been sent a request."""
        host = origin.site.host
        is_news = host not in self._named and len(self._named) < SITES_NAMED
        if not (is_news and origin.visit_time) or origin.terms.hours:
            return
        if not (hours := Hours(*origin.visit_time)).include(time.time()):
            self._named.add(host)
            logger.warning(
                "%s asks to be crawled only from %s (Visit-time), and got a request outside that. "
                'To keep to it, give the site hours = "%s" in ROBOTS_PLUS_SITES.',
                printable(host),
                hours,
                SITES_OWN,
            )
