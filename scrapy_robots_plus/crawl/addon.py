"""The whole install in one line of ADDONS."""

from functools import partial
from typing import Any

from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from . import wiring
from .compat import hooks

STOCK = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
DEFAULT_POSITION = 100


class Addon:
    """Installs every component and turns the stock middleware off. What the user chose stays."""

    def __init__(self, crawler: Crawler | None = None) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Addon":
        return cls(crawler)

    def update_settings(self, settings: BaseSettings) -> None:
        if self._crawler and hooks.is_debug_command(self._crawler):
            wiring.leave_stored_requests_alone(settings, self._crawler.spider)
        settings.set("ROBOTSTXT_OBEY", True, "addon")
        settings.set("SCHEDULER_PRIORITY_QUEUE", "scrapy_robots_plus.PoliteQueue", "addon")
        wiring.add_feature_components(settings, partial(_add_to_setting, settings))

        downloader = settings.getdict("DOWNLOADER_MIDDLEWARES")
        # A subclass of the stock middleware is the user's own, and only draws a warning.
        stock = [key for key in downloader if key in (STOCK, load_object(STOCK))]
        moved_to = [downloader.pop(key) for key in stock]
        downloader[STOCK] = None  # Scrapy 2.14 takes only its path as the key.
        position = next(filter(None, moved_to), DEFAULT_POSITION)
        _add(downloader, "scrapy_robots_plus.RobotsPlusMiddleware", position)
        _set(settings, "DOWNLOADER_MIDDLEWARES", downloader)


def _add_to_setting(settings: BaseSettings, name: str, path: str) -> None:
    _add(components := settings.getdict(name), path, DEFAULT_POSITION)
    _set(settings, name, components)


def _set(settings: BaseSettings, name: str, value: object) -> None:
    settings.set(name, value, settings.getpriority(name) or 0)


def _add(components: dict[Any, int | None], path: str, position: int) -> None:
    """Add a component, unless the user has listed it or a subclass of it."""
    # Load only enabled entries, since one that is turned off need not be importable.
    enabled = [load_object(key) for key, at in components.items() if at is not None]
    ancestors = {base for cls in enabled for base in getattr(cls, "__mro__", ())}
    if load_object(path) not in {*ancestors, *components}:
        components.setdefault(path, position)
