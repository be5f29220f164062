"""Has Scrapy retry a refused request without spending one of its RETRY_TIMES."""

from typing import Any

from scrapy import Request
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import load_object

OWN_DONT_CACHE = "robots_plus_dont_cache"


class Retries:
    def __init__(self, settings: BaseSettings) -> None:
        self.network_errors = _classes(default_settings.RETRY_EXCEPTIONS)
        self._times = settings.getint("RETRY_TIMES")
        self._enabled, self._caches = map(settings.getbool, ("RETRY_ENABLED", "HTTPCACHE_ENABLED"))
        self._statuses = set(map(int, settings.getlist("RETRY_HTTP_CODES")))
        self._errors = _classes(settings.getlist("RETRY_EXCEPTIONS"))

    def refund(self, request: Request, outcome: int | Exception) -> None:
        """Take back the retry that RetryMiddleware is about to count, if it is."""
        meta = request.meta
        is_retried = (
            outcome in self._statuses
            if isinstance(outcome, int)
            else isinstance(outcome, self._errors)
        )
        times = self._times if meta.get("max_retry_times") is None else meta["max_retry_times"]
        if self._enabled and is_retried and times > 0 and not meta.get("dont_retry"):
            meta["retry_times"] = meta.get("retry_times", 0) - 1
            if self._caches and not meta.get("dont_cache"):  # or the retry would get this refusal
                meta["dont_cache"] = meta[OWN_DONT_CACHE] = True


def _classes(paths: list[Any]) -> tuple[type[Exception], ...]:
    return tuple(map(load_object, paths))
