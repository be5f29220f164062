"""The whole install in one line of ADDONS."""

from typing import Any

from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import load_object

from ..settings import FLEET_SCHEDULER, uses_scrapy_redis
from .compat import hooks

STOCK = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
DEFAULT_POSITION = 100


class Addon:
    """Installs every component and turns the stock middleware off. What the user chose stays."""

    _crawler: Crawler | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Addon":
        addon = cls()
        addon._crawler = crawler
        return addon

    def update_settings(self, settings: BaseSettings) -> None:
        if self._crawler and hooks.is_a_look_at_one_page(self._crawler):
            _leave_the_job_alone(settings)
        settings.set("ROBOTSTXT_OBEY", True, "addon")
        settings.set("SCHEDULER_PRIORITY_QUEUE", "scrapy_robots_plus.PoliteQueue", "addon")
        if uses_scrapy_redis(settings):
            settings.set("SCHEDULER_QUEUE_CLASS", "scrapy_robots_plus.PoliteRedisQueue", "addon")

        downloader = settings.getdict("DOWNLOADER_MIDDLEWARES")
        # A subclass of the stock middleware is the user's own, and only draws a warning.
        stock = [key for key in downloader if key in (STOCK, load_object(STOCK))]
        moved_to = [downloader.pop(key) for key in stock]
        downloader[STOCK] = None  # Scrapy 2.14 takes only its path as the key.
        position = next(filter(None, moved_to), DEFAULT_POSITION)
        _add(downloader, "scrapy_robots_plus.RobotsPlusMiddleware", position)
        spider = settings.getdict("SPIDER_MIDDLEWARES")
        _add(spider, "scrapy_robots_plus.PurposeMiddleware", DEFAULT_POSITION)

        for name, value in ("DOWNLOADER_MIDDLEWARES", downloader), ("SPIDER_MIDDLEWARES", spider):
            settings.set(name, value, settings.getpriority(name) or 0)


def _leave_the_job_alone(settings: BaseSettings) -> None:
    """The shell and fetch would take a job's requests, and fetch them with the wrong spider."""
    changes: dict[str, Any] = {"JOBDIR": None}
    if uses_scrapy_redis(settings):
        changes[FLEET_SCHEDULER] = settings["SCHEDULER"]
        changes["SCHEDULER"] = default_settings.SCHEDULER
        changes["DUPEFILTER_CLASS"] = default_settings.DUPEFILTER_CLASS
    for name, value in changes.items():
        settings.set(name, value, settings.maxpriority())


def _add(components: dict[Any, int | None], path: str, position: int) -> None:
    """Add a component, unless the user has listed it or a subclass of it."""
    # Other entries that are turned off need not be importable.
    enabled = [load_object(key) for key, at in components.items() if at is not None]
    ancestors = {base for cls in enabled for base in getattr(cls, "__mro__", ())}
    if load_object(path) not in {*ancestors, *components}:
        components.setdefault(path, position)
