"""Which site a URL belongs to. Rules go by origin, and turns by host name."""

import ipaddress
import re
import socket
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from w3lib.url import safe_url_string

_DEFAULT_PORTS = {"http": 80, "https": 443, "ftp": 21}
_AUTHORITY = re.compile(r"(?:https?|ftp)://[^/?#]*", re.IGNORECASE)
_HOST = re.compile(r"[^\s.]+(?:\.[^\s.]+)*")
_PASSWORD_FOR_PORT = re.compile(r"(?<=\w:)(?!//)[^/\]:]*[^\d/\]:][^/\]:]*$")
_CREDENTIALS = re.compile(r"(?<=://)[^/?#]*@")


class Site(NamedTuple):
    origin: str
    host: str

    @property
    def robots_url(self) -> str:
        return f"{self.origin}/robots.txt"

    @property
    def is_ftp(self) -> bool:
        return self.origin.startswith("ftp:")

    @property
    def port(self) -> int:
        parts = urlsplit(self.origin)
        return parts.port or _DEFAULT_PORTS[parts.scheme]


def site_of(url: str) -> Site | None:
    """The site of an HTTP(S) or FTP URL; None for other schemes and for malformed URLs."""
    authority = _AUTHORITY.match(url)
    return _site(authority[0]) if authority else None


def http_site_of(url: str) -> Site | None:
    """Only a crawl speaks FTP, and no redirect may lead there."""
    return None if (site := site_of(url)) and site.is_ftp else site


@lru_cache(maxsize=4096)
def _site(authority: str) -> Site | None:
    try:
        # Spell the host as Scrapy sends it, such as 127.0.0.9 for 127.9.
        parts = urlsplit(safe_url_string(authority))
        port, host = parts.port, (parts.hostname or "").removesuffix(".")
        host = ipaddress.IPv6Address(host).compressed if ":" in host else host
    except ValueError:
        return None
    if port == 0 or not _HOST.fullmatch(host):
        return None
    origin = f"{parts.scheme}://[{host}]" if ":" in host else f"{parts.scheme}://{host}"
    return Site(
        origin if port in (None, _DEFAULT_PORTS[parts.scheme]) else f"{origin}:{port}", host
    )


def robots_url(url: str) -> str:
    """The URL of the robots.txt file that governs `url`."""
    return require_site(url).robots_url


def require_site(url: str) -> Site:
    if (site := http_site_of(url)) is None:
        raise ValueError(f"not a valid http or https URL: {without_password(url)!r}")
    return site


def is_private(host: str) -> bool:
    """Whether a host is `localhost` or a literal address outside the public internet."""
    if host == "localhost" or host.endswith(".localhost"):
        return True
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # 0x7f.1 and 2130706433 are addresses too.
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return not (getattr(address, "ipv4_mapped", None) or address).is_global


def is_loopback(host: str) -> bool:
    is_numeric = host.startswith("127.") and host[-1].isdigit()
    return is_numeric or host in ("localhost", "::1") or host.endswith(".localhost")


def without_www(host: str) -> str:
    return host.removeprefix("www.") if host.count(".") > 1 else host


def registered_domain(host: str) -> str:
    if not is_dns_name(host):
        return host
    parts = _suffix_list()(host)
    if parts.domain and parts.suffix:
        return f"{parts.domain}.{parts.suffix}"
    # The public suffix list has this rule for endings that it does not know.
    return ".".join(host.split(".")[-2:])


def is_public_suffix(domain: str) -> bool:
    return not _suffix_list()(domain.removeprefix("."), include_psl_private_domains=True).domain


@cache
def _suffix_list() -> Any:
    from tldextract import TLDExtract  # tldextract is slow to import, and seldom needed.

    return TLDExtract(suffix_list_urls=(), cache_dir=None)


def without_credentials(url: str) -> str:
    return _CREDENTIALS.sub("", url, count=1) if "@" in url else url


def without_query(url: str) -> str:
    """A query may hold an API's key, so it is left out of what is kept for others to read."""
    return without_credentials(url).partition("#")[0].partition("?")[0]


def without_password(typed: str) -> str:
    """Clean text that is no valid URL, in which a password may end at any `@`."""
    scheme, mark, rest = typed.partition("://") if "://" in typed else ("", "", typed)
    before, _, after = rest.rpartition("@")
    if ":" in before:
        return scheme + mark + after
    return _PASSWORD_FOR_PORT.sub("", typed)  # A list's separator may have cut the URL short.


def is_address(host: str) -> bool:
    return ":" in host or not host[-1:].isalpha()


def is_dns_name(host: str) -> bool:
    """Whether a host has to be looked up, unlike an address or `localhost`."""
    is_local = "." not in host or host.endswith(".localhost")
    return not (is_address(host) or is_local)


def has_proxy_in_environment(site: Site) -> bool:
    return site.origin.partition(":")[0] in getproxies() and not proxy_bypass(site.host)


def address_of(name: str) -> str | None:
    with suppress(OSError):
        return str(min(found[4][0] for found in socket.getaddrinfo(name, None)))
    return None


def resolves(name: str) -> bool:
    return address_of(name) is not None
