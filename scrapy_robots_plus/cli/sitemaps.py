"""The URLs in an XML sitemap or feed, read entry by entry, with lxml's recovery as in Scrapy."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any
from urllib.parse import urljoin

from lxml import etree

from .terminal import CommandError
from .url_lists import Listed

MAX_BYTES = 50 * 1024 * 1024  # This is the limit of the sitemap protocol.
TOO_LARGE = "is larger than the 50 MB that a sitemap may have"

# The tags of the entries under each kind of root, and the tag that holds an entry's URL.
_KINDS = {
    "urlset": (("url", "sitemap"), "loc"),
    "sitemapindex": (("url", "sitemap"), "loc"),
    "rss": (("item",), "link"),
    "RDF": (("item",), "link"),
    "feed": (("entry",), "link"),
}
_ENTRIES = [f"{{*}}{name}" for name in ("url", "sitemap", "item", "entry")]
_HARMLESS_ERRORS = ("NS_ERR_UNDEFINED_NAMESPACE", "WAR_NS_URI")  # These spoil no URL.
# Many sites print something ahead of the declaration. After that error, lxml drops each `&amp;`.
_LATE_DECLARATION = re.compile(
    rb"(?:\xef\xbb\xbf|\s|<!--(?:(?!-->).)*-->|<\?[^>]*>)+<\?xml\s[^>]*>", re.S
)


def looks_like_xml(lines: Iterable[str]) -> bool:
    first = next(filter(str.strip, lines), "").lstrip()
    return first.startswith("<") and not re.match(r"<https?://", first)


def read_sitemap(
    file: IO[bytes], name: str, base: str, on_sitemap: Callable[[str], object] | None
) -> Iterator[Listed]:
    """An index is refused, unless there is an `on_sitemap` for each sitemap that it lists."""
    file.seek(0)
    skipped = found[0] if (found := _LATE_DECLARATION.match(file.read(65536))) else b""
    file.seek(len(skipped))
    entries = etree.iterparse(
        file,
        tag=_ENTRIES,
        recover=True,
        remove_comments=True,
        remove_pis=True,
        resolve_entities=False,
    )
    kind, lines_skipped = None, skipped.count(b"\n")
    try:
        for _, entry in entries:
            if file.tell() > MAX_BYTES:
                raise CommandError(f"{name} {TOO_LARGE}")
            kind = kind or _kind_of(entry.getroottree().getroot(), name, bool(on_sitemap))
            entry_names, url_name = _KINDS[kind]
            if _name_of(entry) not in entry_names:
                continue
            listed = _listed(entry, url_name, base)
            if on_sitemap and kind == "sitemapindex" and not listed.problem:
                on_sitemap(listed.url)
            else:
                yield listed._replace(line=listed.line + lines_skipped)
            _forget(entry)
    except etree.XMLSyntaxError as error:
        raise CommandError(f"{name} is not a valid sitemap: {error}") from None
    _kind_of(entries.root, name, bool(on_sitemap))
    errors = entries.error_log.filter_from_errors()
    if first := next((one for one in errors if one.type_name not in _HARMLESS_ERRORS), None):
        problem = f"{name} is not valid XML, so URLs may be missing or wrong: {first.message}"
        yield Listed("", first.line + lines_skipped, problem=problem)


def _listed(entry: Any, url_name: str, base: str) -> Listed:
    for child in entry.iterchildren(f"{{*}}{url_name}"):
        is_the_page = child.get("rel", "alternate") == "alternate"
        if is_the_page and (url := (child.text or "").strip() or child.get("href")):
            try:
                return Listed(urljoin(base, url), child.sourceline)
            except ValueError as error:
                return Listed("", child.sourceline, problem=str(error))
    return Listed("", entry.sourceline, problem=f"its entry has no plain <{url_name}>")


def _forget(entry: Any) -> None:
    """Free the entries that have been read, since the whole tree would take much memory."""
    entry.clear()
    while entry.getprevious() is not None and entry.getparent() is not None:
        del entry.getparent()[0]


def _name_of(element: Any) -> str:
    name: str = element.tag.rpartition("}")[2].rpartition(":")[2]
    return name


def _kind_of(root: Any, name: str, reads_indexes: bool) -> str:
    if root is None:
        raise CommandError(f"{name} is not a valid sitemap: it has no XML element")
    kind = _name_of(root)
    if kind not in _KINDS or (kind == "sitemapindex" and not reads_indexes):
        advice = "Give the sitemaps that it lists" if kind == "sitemapindex" else "Give a sitemap"
        raise CommandError(f"{name} is a <{kind}>, which lists no pages. {advice}")
    return kind
