"""The ROBOTS_PLUS_* settings, read once and checked."""

import inspect
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from .robotstxt.agents import name_of
from .terms import NO_TERMS, PURPOSES, Terms, TermsError
from .urls import Site, registered_domain, site_of, without_www

if TYPE_CHECKING:
    from .features.terms.source import SiteTerms

PREFIX = "ROBOTS_PLUS_"
_LIKE_OUR_PREFIX = re.compile(r"ROBOTS?_?PLUS_").match
PRIVATE_STORE = "private"
# The shell keeps a fleet's scheduler under this name, and so still shares the fleet's turns.
FLEET_SCHEDULER = "_ROBOTS_PLUS_FLEET_SCHEDULER"
REDIS_SCHEMES = ("redis://", "rediss://", "unix://")
FAILURE_STATUSES = frozenset({407, 408, 420, 429})  # On a robots.txt these are failures, as 5xx is.


class SettingError(ValueError):
    """A setting that cannot be used. The message names it and the fix."""


class StockPace(NamedTuple):
    """How stock Scrapy would crawl a site, under the user's settings."""

    delay: float
    first_delay: float  # AutoThrottle keeps this delay until the site has served a page.
    concurrency: int
    tries: int
    retried_statuses: frozenset[int]


@dataclass(frozen=True)
class Config:
    cache_ttl: float = 86400
    # A TTL that the user has set also holds for the files of earlier runs.
    is_cache_ttl_set: bool = False
    cache_size: int = 10000
    fetch_timeout: float = 10
    max_size: int = 2 * 1024 * 1024
    disallow_statuses: frozenset[int] = frozenset()
    copy_meta: tuple[str, ...] = ("proxy", "impersonate", "bindaddress")
    obey_crawl_delay: bool = True
    max_delay: float = 300
    max_pause: float = 3600
    backoff: bool = True
    is_refusal: Callable[[Any], object] | None = None
    pace_by: str = "host"
    check_subresources: bool = True
    ignore_hosts: frozenset[str] = frozenset()  # Host names and origins.
    store: str | None = None
    purposes: tuple[str, ...] = ()
    also_obey: tuple[str, ...] = ()
    report: tuple[Path, ...] = ()
    sites: "SiteTerms | None" = None
    signing_key: Path | None = None
    signature_agent: str | None = None
    signature_form: str = "string"
    waives_robots_txt: bool = False  # A crawl takes this from ROBOTSTXT_OBEY.
    download_timeout: float = 0  # A crawl takes this from DOWNLOAD_TIMEOUT.
    stock_pace: Callable[[Site], StockPace] | None = None  # Only a crawl has this.
    # A crawl without a job takes these two from CLOSESPIDER_TIMEOUT and its NO_ITEM form.
    closes_at: float = math.inf
    longest_without_item: float = math.inf
    # No setting gives this. It is true at `scrapy shell` or `fetch`, where a person waits.
    interactive: bool = False
    # No setting gives this either. It is true in a client, and false in a crawl.
    is_script: bool = False

    @classmethod
    def from_settings(cls, settings: Mapping[Any, Any]) -> "Config":
        names = [name for name in settings if isinstance(name, str) and _LIKE_OUR_PREFIX(name)]
        values = {name.removeprefix(PREFIX).lower(): _read(name, settings[name]) for name in names}
        if hosts := os.environ.get(name := f"{PREFIX}IGNORE_HOSTS"):
            values["ignore_hosts"] = _read(name, hosts) | values.get("ignore_hosts", frozenset())
        return cls(**values, is_cache_ttl_set="cache_ttl" in values)

    def ignores(self, site: Site) -> bool:
        return site.host in self.ignore_hosts or site.origin in self.ignore_hosts

    def terms_of(self, site: Site | None) -> Terms:
        return self.sites.of(site) if self.sites and site else NO_TERMS

    def purposes_at(self, url: str) -> Sequence[str]:
        """The purposes for which the opt-outs of a URL's site count."""
        return self.terms_of(site_of(url)).binding(self.purposes) if self.sites else self.purposes

    def pace_name(self, site: Site) -> str:
        """The name under which a site shares turns, pauses and learned delays with others.

        One that is paced by its address has this name until the address is known.
        """
        return (registered_domain if self.pace_by == "domain" else without_www)(site.host)


def obeys_robots_txt(settings: Any) -> bool:
    """Installing the plugin means obey, unless the user has said otherwise."""
    return not settings.getpriority("ROBOTSTXT_OBEY") or bool(settings.getbool("ROBOTSTXT_OBEY"))


def uses_scrapy_redis(settings: Mapping[Any, Any]) -> bool:
    if (scheduler := settings.get(FLEET_SCHEDULER) or settings.get("SCHEDULER")) is None:
        return False
    cls: type = resolve_name(scheduler) if isinstance(scheduler, str) else scheduler
    return any(base.__module__.startswith("scrapy_redis.") for base in cls.__mro__)


def _read(name: str, value: Any) -> Any:
    short_name = name.removeprefix(PREFIX)
    if short_name not in _READERS:
        nearest = get_close_matches(short_name.upper(), _READERS, n=1, cutoff=0)[0]
        raise SettingError(f"{name} is not a setting. Did you mean {PREFIX}{nearest}?")
    read, wanted = _READERS[short_name]
    try:
        return read(value)
    except SettingError:
        raise
    except TermsError as error:
        raise SettingError(f"{name}: {error}") from None
    except (TypeError, ValueError, OverflowError):
        # These two settings may hold secrets, so their values are not shown.
        shown = "" if short_name in ("STORE", "SIGNING_KEY") else f", not {value!r}"
        raise SettingError(f"{name} must be {wanted}{shown}.") from None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _is_none(value: Any) -> bool:
    return value in (None, "", "None", "none")


def _seconds(value: Any) -> float:
    _require(not isinstance(value, bool) and 0 < float(value) < math.inf)
    return float(value)


def _count(value: Any) -> int:
    _require(_seconds(value).is_integer())
    return int(float(value))


def _longest_wait(value: Any) -> float:
    if _is_none(value):
        return math.inf
    _require(not isinstance(value, bool) and float(value) >= 0)
    return float(value)


def _flag(value: Any) -> bool:
    _require(str(value).lower() in ("true", "false", "1", "0"))
    return str(value).lower() in ("true", "1")


def _function(value: Any) -> Callable[[Any], object] | None:
    if _is_none(value):
        return None
    try:
        function: Callable[[Any], object] = resolve_name(value) if isinstance(value, str) else value
    except (ImportError, AttributeError) as error:
        raise SettingError(f"{PREFIX}IS_REFUSAL cannot be imported: {error}.") from None
    _require(callable(function) and not inspect.iscoroutinefunction(function))
    return function


def _one_of(choices: tuple[str, ...], value: Any) -> str:
    _require(value in choices)
    return str(value)


def _items(value: Any) -> list[Any]:
    """A list, or the forms that `-s` allows: `a,b` and JSON."""
    if value is None:
        return []
    if isinstance(value, str):
        may_be_ipv6 = ":" in value and not value.startswith(('["', "[]"))
        if value.startswith("[") and not may_be_ipv6:
            return list(json.loads(value.replace("'", '"')))
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def _statuses(value: Any) -> frozenset[int]:
    statuses = frozenset(map(_count, _items(value)))
    _require(all(400 <= status < 500 and status not in FAILURE_STATUSES for status in statuses))
    return statuses


def _names(value: Any) -> tuple[str, ...]:
    _require(all(isinstance(item, str) for item in _items(value)))
    return tuple(dict.fromkeys(_items(value)))


def _purposes(value: Any) -> tuple[str, ...]:
    _require(set(_names(value)) <= set(PURPOSES))
    return _names(value)


def _crawlers(value: Any) -> tuple[str, ...]:
    _require(all(name_of(name) not in ("", "*") for name in _names(value)))
    return _names(value)


def _hosts(value: Any) -> frozenset[str]:
    return frozenset(key for entry in _names(value) for key in _host_keys(entry.strip()))


def _host_keys(entry: str) -> list[str]:
    """A bare host stands for all of its ports; with a port or a scheme, for that origin."""
    is_bare_ipv6 = entry.count(":") > 1 and "[" not in entry and "/" not in entry
    if is_bare_ipv6:
        entry = f"[{entry}]"
    has_scheme = "://" in entry
    urls = [entry] if has_scheme else [f"{scheme}://{entry}" for scheme in ("http", "https", "ftp")]
    sites = [site for url in urls if (site := site_of(url))]
    _require(sites and "*" not in entry and "/" not in entry.split("://")[-1].rstrip("/"))
    if has_scheme or ":" in entry.rpartition("]")[2]:
        return [site.origin for site in sites]
    return [sites[0].host]


def _store(value: Any) -> str | None:
    if _is_none(value):
        return None
    schemes = ("sqlite:///", *REDIS_SCHEMES)
    is_url = isinstance(value, str) and value.startswith(schemes) and value != "sqlite:///"
    _require(is_url or value == PRIVATE_STORE)
    return str(value)


def _sites(value: Any) -> "SiteTerms | None":
    if not value or _is_none(value):
        return None
    # Most crawls have no terms, and need not load this.
    from .features.terms.source import SiteTerms

    return SiteTerms(value)


def _key_path(value: Any) -> Path | None:
    _require(not any(mark in str(value) for mark in ("{", "-----", "\n")))
    return None if _is_none(value) else Path(value)


def _https_url(value: Any) -> str | None:
    if _is_none(value):
        return None
    _require(re.fullmatch(r"https://[!#-?A-\[\]-~]+", value) and site_of(value))
    return str(value)


def _reports(value: Any) -> tuple[Path, ...]:
    def are_reports(paths: list[Any]) -> bool:
        return all(Path(path).suffix.lower() in (".html", ".jsonl") for path in paths)

    paths = [] if _is_none(value) else _items(value)
    paths = paths if are_reports(paths) else [value]  # One path may have a comma in it.
    _require(are_reports(paths))
    return tuple(map(Path, paths))


_READERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "CACHE_TTL": (_seconds, "a number of seconds above 0"),
    "CACHE_SIZE": (_count, "a whole number of files above 0"),
    "FETCH_TIMEOUT": (_seconds, "a number of seconds above 0"),
    "MAX_SIZE": (_count, "a whole number of bytes above 0"),
    "DISALLOW_STATUSES": (
        _statuses,
        "a list of 4xx statuses such as [401, 403] (407, 408, 420 and 429 are always failures)",
    ),
    "COPY_META": (_names, 'a list of meta keys such as ["proxy"]'),
    "OBEY_CRAWL_DELAY": (_flag, "True or False"),
    "MAX_DELAY": (_longest_wait, "a number of seconds, or None to wait for any delay"),
    "MAX_PAUSE": (_longest_wait, "a number of seconds, or None to wait for any pause"),
    "BACKOFF": (_flag, "True or False"),
    "IS_REFUSAL": (_function, "a function that is not async, or its import path"),
    "PACE_BY": (partial(_one_of, ("host", "domain", "address")), '"host", "domain" or "address"'),
    "CHECK_SUBRESOURCES": (_flag, "True or False"),
    "IGNORE_HOSTS": (
        _hosts,
        'a list of hosts without paths or wildcards, such as ["example.com", "localhost:8000"]',
    ),
    "STORE": (
        _store,
        'a URL such as "sqlite:///robots.db" or "redis://localhost:6379/0", or "private"',
    ),
    "PURPOSES": (_purposes, f"a list of any of {', '.join(PURPOSES)}"),
    "ALSO_OBEY": (_crawlers, 'a list of other crawlers\' names, such as ["GPTBot", "CCBot"]'),
    "SITES": (_sites, "a dict, or the path of a TOML file"),
    "SIGNING_KEY": (_key_path, "the path of a key file, and not the key itself"),
    "SIGNATURE_AGENT": (_https_url, 'an https URL such as "https://bot.example"'),
    "SIGNATURE_FORM": (partial(_one_of, ("string", "dictionary")), '"string" or "dictionary"'),
    "REPORT": (_reports, "a path that ends in .html or .jsonl, or a list of such paths"),
}
