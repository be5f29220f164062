"""Obey robots.txt and Crawl-delay in Scrapy, without one site slowing another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .robotstxt import RobotsTxt as RobotsTxt

# Loaded on first use, so that the parser, the client and the command line never import Scrapy.
_MODULES = {
    "RobotsTxt": "robotstxt",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
