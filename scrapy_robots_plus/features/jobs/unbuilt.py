"""Requests that are sound, but that the user's code cannot rebuild: a class is missing, say."""

import io
import logging
import pickle
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider

from ...crawl.compat import hooks
from ...crawl.flow.idle import FINISH_REASON
from ...robotstxt.text import printable

logger = logging.getLogger(__name__)

Saved = dict[str, Any]
MOST_CAUSES_LOGGED = 10


class Unbuilt:
    """Logs each cause once, and keeps the crawl from closing as finished."""

    def __init__(self, crawler: Crawler) -> None:
        self._stats = hooks.stats_of(crawler)
        self._causes: set[str] = set()
        crawler.signals.connect(self._idle, signals.spider_idle)

    def note(self, error: Exception) -> None:
        self._stats.inc_value("robots_plus/queue/unbuilt")
        cause = printable(f"{type(error).__name__}: {error}")
        if cause not in self._causes and len(self._causes) < MOST_CAUSES_LOGGED:
            self._causes.add(cause)
            logger.error(
                "A queued request cannot be rebuilt (%s). Such requests stay queued, and are "
                "fetched by the next run once the code is mended.",
                cause,
            )

    def _idle(self) -> None:
        if self._causes:
            raise CloseSpider(FINISH_REASON)


def is_request(saved: object) -> bool:
    return (
        isinstance(saved, dict)
        and isinstance(saved.get("url"), str)
        and isinstance(saved.get("meta"), dict)
    )


def outline_of(data: bytes) -> Saved | None:
    """A pickled request, with placeholders for its objects if need be. None if it is damaged."""
    try:
        saved: Saved = pickle.loads(data)
    except Exception:  # Unpickling can raise anything.
        try:
            saved = _WithoutClasses(io.BytesIO(data)).load()
        except Exception:
            return None
    if is_request(saved) and isinstance(saved.get("priority"), _Placeholder):
        saved["priority"] = 0
    return saved if is_request(saved) else None


class _Placeholder:
    def __init__(self, *arguments: object, **more: object) -> None:
        pass

    def __call__(self, *arguments: object) -> "_Placeholder":
        return self

    # These are the ways in which pickle fills an object.
    __setstate__ = __setitem__ = append = extend = __call__


class _WithoutClasses(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Placeholder
