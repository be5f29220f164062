"""The URLs in a sitemap file."""

import re
from collections.abc import Iterable, Iterator

from lxml import etree

from .terminal import CommandError
from .url_lists import Listed

MAX_CHARACTERS = 50 * 1024 * 1024  # This is the limit of the sitemap protocol.

_DECLARATION = re.compile(r"^\s*<\?xml[^>]*>")


def looks_like_xml(lines: Iterable[str]) -> bool:
    first = next(filter(str.strip, lines), "").lstrip()
    return first.startswith("<") and not re.match(r"<https?://", first)


def read_sitemap(lines: Iterable[str], name: str) -> Iterator[Listed]:
    text, size = [], 0
    for line in lines:
        text.append(line)
        if (size := size + len(line)) > MAX_CHARACTERS:
            raise CommandError(f"{name} is larger than the 50 MB that a sitemap may have")
    try:
        parser = etree.XMLParser(resolve_entities=False)
        root = etree.fromstring(_DECLARATION.sub("", "".join(text)), parser)
    except (etree.XMLSyntaxError, ValueError) as error:
        raise CommandError(f"{name} is not a valid sitemap: {error}") from None
    if (kind := etree.QName(root).localname) != "urlset":
        advice = "Give the sitemaps that it lists" if kind == "sitemapindex" else "Give a sitemap"
        raise CommandError(f"{name} is a <{kind}>, which lists no pages. {advice}")
    for entry in root.iterfind("{*}url"):
        location = entry.find("{*}loc")
        is_plain = location is not None and len(location) == 0
        if is_plain and (url := (location.text or "").strip()):
            yield Listed(url, location.sourceline)
        else:
            yield Listed("", entry.sourceline, problem="its <url> has no plain <loc>")
