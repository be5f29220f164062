"""What a response of Requests or httpx says about its use."""

import logging
import time
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from parsel import Selector

from ..core.rules.rules import Rules
from ..features.purposes.directives import (
    HEADERS,
    Directives,
    metas_of,
    of_an_image,
    read_directives,
)
from ..features.purposes.labels import Preference
from ..features.purposes.policy import preferences
from ..robotstxt.text import printable
from ..terms import PURPOSES
from ..urls import Site, site_of
from . import clients
from .exchange import request_states

logger = logging.getLogger(__name__)


def directives_of(response: Any, user_agent: str | None) -> Directives:
    url = str(response.url)
    rules, agent = _rules_and_agent(response.request, url)
    agent = user_agent or agent
    said = preferences(rules, url, agent) if rules else _without_rules(url)
    # Each line of a repeated header may name a crawler of its own, so they must stay apart.
    if hasattr(response.headers, "multi_items"):
        lines = response.headers.multi_items()
    else:  # A response of Requests loses its `raw` in a pickle.
        lines = getattr(response.raw, "headers", response.headers).items()
    headers = [(name.lower(), value) for name, value in lines if name.lower() in HEADERS]
    content_type = response.headers.get("Content-Type", "text/html").lower()
    metas = metas_of(Selector(response.text, type="html").root) if "html" in content_type else ()
    directives = read_directives(headers, metas, agent, time.time(), said)
    return of_an_image(directives) if content_type.startswith("image/") else directives


def _rules_and_agent(request: Any, url: str) -> tuple[Rules | None, str]:
    """A cache answers before a client is asked, so its pages go by what any client has read."""
    if state := request_states.get(request) if isinstance(request, Hashable) else None:
        return state.rules, state.agent
    agent, site = request.headers.get("User-Agent", ""), site_of(url)
    for client in list(clients):
        if site and (rules := client.rules_in_memory(site)):
            is_the_librarys = agent.startswith(("python-requests/", "python-httpx"))
            return rules, client.user_agent if is_the_librarys else agent
    return None, agent


def _without_rules(url: str) -> list[Preference]:
    """An unread robots.txt may refuse anything. To fetch it here could go past the page's proxy."""
    site = site_of(url)
    if site is None or all(client.config.ignores(site) for client in list(clients)):
        return []
    _warn_of_unread_rules(site)
    return [Preference(purpose, False, "robots.txt", "a file not yet read") for purpose in PURPOSES]


@lru_cache(maxsize=1000)
def _warn_of_unread_rules(site: Site) -> None:
    logger.warning(
        "The robots.txt of %s has not been read, as when a cache answers, so its pages allow no "
        "purpose. Call client.check(url) before get_directives.",
        printable(site.origin),
    )
