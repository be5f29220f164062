"""The proxy of a rendered page, through which its site's robots.txt is fetched too."""

from urllib.parse import quote

from scrapy import Request
from scrapy.settings import BaseSettings


def use_browsers_proxy(settings: BaseSettings, fetch: Request, page: Request) -> None:
    """scrapy-playwright takes the proxy from its context's options, or else its browser's."""
    name = page.meta.get("playwright_context", "default")
    context = settings.getdict("PLAYWRIGHT_CONTEXTS").get(name)
    options = context or page.meta.get("playwright_context_kwargs") or {}
    launch = settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS")
    proxy = options.get("proxy") or launch.get("proxy") or {}
    scheme, _, address = proxy.get("server", "").rpartition("://")
    # The proxy's address is empty, or a placeholder such as per-context.
    if "." not in address and ":" not in address:
        return
    login = ":".join(quote(proxy.get(part, ""), safe="") for part in ("username", "password"))
    fetch.meta["proxy"] = f"{scheme or 'http'}://{login + '@' if login != ':' else ''}{address}"
