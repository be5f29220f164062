"""The paths in ROBOTS_PLUS_REPORT, filled in and known to be writable."""

import re
from datetime import datetime, timezone
from pathlib import Path

from scrapy.crawler import Crawler

from ...settings import Config, SettingError

_PARAMETER = re.compile(r"%\((\w+)\)s")


def report_paths(crawler: Crawler, config: Config) -> list[Path]:
    return [_writable(_expanded(path, crawler)) for path in config.report]


def _expanded(path: Path, crawler: Crawler) -> Path:
    """Fill in the time and the spider's attributes, as FEEDS does."""

    def value(parameter: re.Match[str]) -> str:
        if parameter[1] == "time":
            return datetime.now(timezone.utc).isoformat(timespec="seconds").replace(":", "-")
        if not hasattr(crawler.spider, parameter[1]):
            raise SettingError(f"ROBOTS_PLUS_REPORT has {parameter[0]}, which the spider lacks.")
        return str(getattr(crawler.spider, parameter[1]))

    return Path(_PARAMETER.sub(value, str(path)))


def _writable(path: Path) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except OSError as error:
        raise SettingError(
            f"ROBOTS_PLUS_REPORT must be a path that can be written, not {str(path)!r}: "
            f"{error.strerror}."
        ) from None
    return path
