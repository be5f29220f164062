"""Checks the entries of ROBOTS_PLUS_SITES, and finds those that apply to a site."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from ...terms import PURPOSES, Terms, TermsError
from ...urls import Site, site_of, without_password, without_www
from ..budgets import hours

_KEY = re.compile(
    r"(?P<scheme>https?://)?(?P<wild>\*\.)?"
    r"(?P<host>[\w.\x80-\U0010ffff-]+|\[[\da-f:.]+\])(?P<port>:\d+)?/?",
    re.IGNORECASE,
)


class TermsTable:
    """A lookup costs one probe for each label of the host, however many entries there are."""

    def __init__(self, entries: Mapping[Any, Any]) -> None:
        self._entries: defaultdict[str, list[tuple[str, Terms]]] = defaultdict(list)
        alike: dict[Terms, Terms] = {}  # A blocklist's entries all say the same.
        for key, stated in entries.items():
            terms = _read_entry(key, stated)
            self._entries[_index_of(key)].append((key, alike.setdefault(terms, terms)))

    def __bool__(self) -> bool:
        return bool(self._entries)

    def put_on_top_of(self, earlier: "TermsTable") -> None:
        """Keep an earlier table's restrictions, which this one's entries then refine."""
        for index, entries in earlier._entries.items():
            self._entries[index][:0] = [(key, terms.without_waivers()) for key, terms in entries]

    def entries_for(self, site: Site) -> Iterator[tuple[str, Terms]]:
        """Yield a site's entries, from the least specific to the most."""
        labels, host = site.host.split("."), without_www(site.host)
        domains = (f"*.{'.'.join(labels[start:])}" for start in reversed(range(len(labels))))
        for index in "*", *domains, host, f"{host} {site.port}", site.origin:
            # With and without www., the site's own spelling comes last.
            yield from sorted(
                self._entries.get(index, ()),
                key=lambda entry: entry[0].lower().startswith("www.") == (host != site.host),
            )


def _index_of(key: object) -> str:
    if key == "*":
        return "*"
    text = str(key).strip()
    is_bare_ipv6 = text.count(":") > 1 and not {"[", "/"} & set(text)
    parts = _KEY.fullmatch(f"[{text}]" if is_bare_ipv6 else text)
    site = parts and site_of(f"{parts['scheme'] or 'http://'}{parts['host']}{parts['port'] or ''}")
    is_wild_origin = parts and parts["wild"] and (parts["scheme"] or parts["port"])
    if not (parts and site) or is_wild_origin:
        raise TermsError(
            f"{without_password(str(key))!r} is not a site. Write *, *.example.com, example.com, "
            "example.com:8080 or https://example.com, and put paths in allow or disallow"
        )
    if parts["scheme"]:
        return site.origin
    if parts["wild"]:
        return f"*.{site.host}"
    return without_www(site.host) + (f" {site.port}" if parts["port"] else "")


def _read_entry(key: object, stated: object) -> Terms:
    if not isinstance(stated, Mapping):
        raise TermsError(f'{key!r} needs a table of terms, such as ["example.com"] and delay = 1')
    values = {}
    for name, value in stated.items():
        if name not in _READERS and isinstance(value, Mapping):
            raise TermsError(f'a site\'s name needs quotes in TOML. Write ["{key}.{name}"]')
        if name not in _READERS:
            nearest = get_close_matches(str(name).lower(), _READERS, n=1, cutoff=0)[0]
            raise TermsError(f"{key!r} has {name!r}, which is no term. Did you mean {nearest}?")
        try:
            values[name] = _READERS[name](value)
        except TermsError as error:
            raise TermsError(f"{name} for {key!r} {error}") from None
    return Terms(**values)


def _texts(value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, (list, tuple, set)) or not all(isinstance(one, str) for one in items):
        raise TermsError(f"must be a list of strings, not {value!r}")
    return tuple(one.strip() for one in items)


def _patterns(value: object) -> tuple[str, ...]:
    for pattern in (patterns := _texts(value)):
        if not pattern.startswith(("/", "*")):
            path = pattern.partition("://")[2].partition("/")[2] if "://" in pattern else pattern
            raise TermsError(f"has {pattern!r}, which must start with / or *. Write '/{path}'")
    return patterns


def _seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value < 10**9:
        raise TermsError(f"must be a number of seconds without quotes, such as 0.5, not {value!r}")
    return value


def _count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or value < 0 or value % 1:
        raise TermsError(f"must be a whole number without quotes, such as 1000, not {value!r}")
    return int(value)


def _choice(value: object) -> object:
    if value not in ("wait", "allow"):
        raise TermsError(f'must be "wait" or "allow", not {value!r}')
    return value


def _purposes(value: object) -> tuple[str, ...]:
    if not set(_texts(value)) <= set(PURPOSES):
        raise TermsError(f"must be a list of any of {', '.join(PURPOSES)}, not {value!r}")
    return _texts(value)


_READERS: dict[str, Callable[[Any], Any]] = {
    "allow": _patterns,
    "disallow": _patterns,
    "delay": _seconds,
    "min_delay": _seconds,
    "if_unreachable": _choice,
    "licensed": _purposes,
    "max_pages": _count,
    "max_bytes": _count,
    "hours": hours.checked,
    "note": str,
}
