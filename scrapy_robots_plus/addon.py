"""The whole install in one line of ADDONS."""

from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from .middleware import RobotsPlusMiddleware
from .spidermiddleware import PurposeMiddleware

DEFAULT_POSITION = 100


class Addon:
    """Installs every component and turns the stock middleware off. What the user chose stays."""

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("ROBOTSTXT_OBEY", True, "addon")
        settings.set("SCHEDULER_PRIORITY_QUEUE", "scrapy_robots_plus.PoliteQueue", "addon")
        name = "DOWNLOADER_MIDDLEWARES"
        moved_to = next(filter(None, _positions(settings, name, RobotsTxtMiddleware)), None)
        settings.set_in_component_priority_dict(name, RobotsTxtMiddleware, None)
        _install(settings, name, RobotsPlusMiddleware, moved_to or DEFAULT_POSITION)
        _install(settings, "SPIDER_MIDDLEWARES", PurposeMiddleware, DEFAULT_POSITION)


def _install(settings: BaseSettings, name: str, component: type, position: int) -> None:
    if not _positions(settings, name, component):
        settings.set_in_component_priority_dict(name, component, position)


def _positions(settings: BaseSettings, name: str, component: type) -> list[int | None]:
    """Where the user has listed a component, or a subclass of it."""
    listed = ((load_object(key), position) for key, position in settings.getdict(name).items())
    return [position for cls, position in listed if component in getattr(cls, "__mro__", ())]
