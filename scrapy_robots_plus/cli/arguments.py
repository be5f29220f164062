"""Tells the URLs among a command's arguments from the lists."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO

from ..robotstxt.text import decode
from ..urls import http_site_of
from .lines import is_a_file, lines_of, opened, unpacked
from .sitemaps import looks_like_xml, read_sitemap
from .terminal import CommandError, complain
from .url_lists import Listed, cleaned, read_list

_LIST_NAME = re.compile(
    r"\.(?:txt|csv|tsv|jsonl?|ndjson|jl|xml|gz|bz2|xz|xlsx?|lst|log|parquet|zst|arrow)$", re.I
)


def typed_urls(arguments: Sequence[str], column: str | None = None) -> Iterator[Listed]:
    """An argument is a URL, a saved list or `-`. All are told apart before any is checked."""
    arguments = arguments or (() if sys.stdin.isatty() else ["-"])
    for typed, is_list in [(typed, is_a_list(typed)) for typed in arguments]:
        if is_list:
            with opened(typed) as file:
                yield from urls_in(file, typed, column)
        elif url := cleaned(decode(typed.encode(errors="surrogateescape"))[0]):
            # An argument's bytes are UTF-8 in any locale.
            yield Listed(url)


def urls_in(
    file: IO[bytes],
    name: str,
    column: str | None,
    on_sitemap: Callable[[str], object] | None = None,
    base: str = "",
) -> Iterator[Listed]:
    with unpacked(file, name) as content:
        lines = partial(lines_of, content, name)
        if looks_like_xml(lines()):
            yield from read_sitemap(content, name, base, on_sitemap)
        else:
            yield from read_list(lines, column)


def is_a_list(typed: str) -> bool:
    if typed == "-" or "://" in typed:
        return typed == "-"
    # A shell gives such a name to <(...).
    if re.fullmatch(r"/dev/stdin|/(?:dev|proc/self)/fd/\d+", typed):
        return True
    has_suffix, is_bare = bool(_LIST_NAME.search(typed)), "/" not in typed
    is_file = is_a_file(typed)
    if has_suffix and is_bare and not is_file:
        raise CommandError(f"there is no file {typed}. For a site, write https://{typed}")
    is_file_of_no_kind = is_file and not has_suffix
    if is_file_of_no_kind and is_bare and http_site_of(cleaned(typed)):
        raise CommandError(
            f"{typed} is a file, and may be a site. Write ./{typed} or https://{typed}"
        )
    if is_file_of_no_kind and typed.startswith("/"):  # A site may have /etc/hosts too.
        complain(f"{typed} is taken for a URL's path. To read that file, give it on standard input")
    return is_file and (has_suffix or not typed.startswith("/"))
