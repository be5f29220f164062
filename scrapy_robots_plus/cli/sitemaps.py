"""The URLs in a sitemap, which is read entry by entry, since its tree would take much memory."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lxml import etree

from .terminal import CommandError
from .url_lists import Listed

MAX_CHARACTERS = 50 * 1024 * 1024  # This is the limit of the sitemap protocol.

_CHUNK = 65536
_DECLARATION = re.compile(r"^\s*<\?xml[^>]*>")


def looks_like_xml(lines: Iterable[str]) -> bool:
    first = next(filter(str.strip, lines), "").lstrip()
    return first.startswith("<") and not re.match(r"<https?://", first)


def read_sitemap(
    lines: Iterable[str], name: str, on_sitemap: Callable[[str], object] | None = None
) -> Iterator[Listed]:
    """An index is refused, unless there is an `on_sitemap` for each sitemap that it lists."""
    for entry in _entries(lines, name, ("urlset", "sitemapindex") if on_sitemap else ("urlset",)):
        location = next(entry.iterchildren("{*}loc"), None)
        is_plain = location is not None and len(location) == 0
        if location is None or not (is_plain and (url := (location.text or "").strip())):
            yield Listed("", entry.sourceline, problem="its entry has no plain <loc>")
        elif entry.tag.endswith("url"):
            yield Listed(url, location.sourceline)
        elif on_sitemap:
            on_sitemap(url)


def _entries(lines: Iterable[str], name: str, kinds: tuple[str, ...]) -> Iterator[Any]:
    parser = etree.XMLPullParser(tag=("{*}url", "{*}sitemap"), resolve_entities=False)
    root = None
    try:
        for chunk in _chunks(lines, name):
            parser.feed(chunk)
            for _, entry in parser.read_events():
                root = (
                    _checked(entry.getroottree().getroot(), name, kinds) if root is None else root
                )
                if entry.getparent() is root:
                    yield entry
                    del root[: root.index(entry)]
        _checked(parser.close(), name, kinds)
    except (etree.XMLSyntaxError, ValueError) as error:
        raise CommandError(f"{name} is not a valid sitemap: {error}") from None


def _chunks(lines: Iterable[str], name: str) -> Iterator[str]:
    size, has_begun = 0, False
    for line in lines:
        if (size := size + len(line)) > MAX_CHARACTERS:
            raise CommandError(f"{name} is larger than the 50 MB that a sitemap may have")
        if not has_begun:
            has_begun, line = bool(line.strip()), _DECLARATION.sub("", line)
        for start in range(0, len(line), _CHUNK):
            yield line[start : start + _CHUNK]


def _checked(root: Any, name: str, kinds: tuple[str, ...]) -> Any:
    if (kind := etree.QName(root).localname) not in kinds:
        advice = "Give the sitemaps that it lists" if kind == "sitemapindex" else "Give a sitemap"
        raise CommandError(f"{name} is a <{kind}>, which lists no pages. {advice}")
    return root
