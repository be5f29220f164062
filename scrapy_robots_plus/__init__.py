"""Obey robots.txt and Crawl-delay in Scrapy, without one site slowing another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .addon import Addon as Addon
    from .client import Decision as Decision
    from .client import RobotsClient as RobotsClient
    from .client import RobotsUnreachable as RobotsUnreachable
    from .client import can_crawl as can_crawl
    from .client import fetch as fetch
    from .directives import Directives as Directives
    from .directives import Preference as Preference
    from .errors import RobotsDenied as RobotsDenied
    from .middleware import RobotsPlusMiddleware as RobotsPlusMiddleware
    from .pages import get_directives as get_directives
    from .pages import get_robots_txt as get_robots_txt
    from .parser import RobotsTxtParser as RobotsTxtParser
    from .queue import PoliteQueue as PoliteQueue
    from .robotstxt import RobotsTxt as RobotsTxt
    from .robotstxt import Verdict as Verdict
    from .spidermiddleware import PurposeMiddleware as PurposeMiddleware
    from .urls import robots_url as robots_url

# Loaded on first use, so that the parser, the client and the command line never import Scrapy.
_MODULES = {
    "Addon": "addon",
    "Decision": "client",
    "Directives": "directives",
    "PoliteQueue": "queue",
    "Preference": "directives",
    "PurposeMiddleware": "spidermiddleware",
    "RobotsClient": "client",
    "RobotsDenied": "errors",
    "RobotsPlusMiddleware": "middleware",
    "RobotsTxt": "robotstxt",
    "RobotsTxtParser": "parser",
    "RobotsUnreachable": "client",
    "Verdict": "robotstxt",
    "can_crawl": "client",
    "fetch": "client",
    "get_directives": "pages",
    "get_robots_txt": "pages",
    "robots_url": "urls",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
