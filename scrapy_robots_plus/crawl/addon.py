"""The whole install in one line of ADDONS."""

from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ..stores import uses_scrapy_redis

STOCK = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
DEFAULT_POSITION = 100


class Addon:
    """Installs every component and turns the stock middleware off. What the user chose stays."""

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("ROBOTSTXT_OBEY", True, "addon")
        settings.set("SCHEDULER_PRIORITY_QUEUE", "scrapy_robots_plus.PoliteQueue", "addon")
        if uses_scrapy_redis(settings):
            settings.set("SCHEDULER_QUEUE_CLASS", "scrapy_robots_plus.PoliteRedisQueue", "addon")

        downloader = settings.getdict("DOWNLOADER_MIDDLEWARES")
        # A subclass of the stock middleware is the user's own, and only draws a warning.
        stock = [key for key in downloader if key in (STOCK, load_object(STOCK))]
        moved_to = [downloader.pop(key) for key in stock]
        downloader[STOCK] = None  # by its path, the only key that Scrapy 2.14 takes for it
        position = next(filter(None, moved_to), DEFAULT_POSITION)
        _add(downloader, "scrapy_robots_plus.RobotsPlusMiddleware", position)
        spider = settings.getdict("SPIDER_MIDDLEWARES")
        _add(spider, "scrapy_robots_plus.PurposeMiddleware", DEFAULT_POSITION)

        for name, value in ("DOWNLOADER_MIDDLEWARES", downloader), ("SPIDER_MIDDLEWARES", spider):
            settings.set(name, value, settings.getpriority(name) or 0)


def _add(components: dict[Any, int | None], path: str, position: int) -> None:
    """Add a component, unless the user has listed it or a subclass of it."""
    # Other entries that are turned off need not be importable.
    enabled = [load_object(key) for key, at in components.items() if at is not None]
    ancestors = {base for cls in enabled for base in getattr(cls, "__mro__", ())}
    if load_object(path) not in {*ancestors, *components}:
        components.setdefault(path, position)
