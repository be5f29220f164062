"""What a response of Requests or httpx says about its use."""

import time
from typing import Any

from parsel import Selector

from ..directives.page import HEADERS, Directives, metas_of, read_directives
from .exchange import visits


def directives_of(response: Any, user_agent: str | None) -> Directives:
    visit, url = visits.get(response.request), str(response.url)
    agent = user_agent or (visit.agent if visit else response.request.headers.get("User-Agent", ""))
    said = visit.rules.preferences(url, agent) if visit and visit.rules else ()
    # Each line of a repeated header may name a crawler of its own, so they must stay apart.
    is_httpx = hasattr(response.headers, "multi_items")
    lines = response.headers.multi_items() if is_httpx else response.raw.headers.iteritems()
    headers = [(name.lower(), value) for name, value in lines if name.lower() in HEADERS]
    content_type = response.headers.get("Content-Type", "text/html").lower()
    metas = metas_of(Selector(response.text, type="html").root) if "html" in content_type else ()
    directives = read_directives(headers, metas, agent, time.time(), said)
    return directives.of_an_image() if content_type.startswith("image/") else directives
