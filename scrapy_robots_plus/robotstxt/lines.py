"""The grammar of one line, with the leniencies that Protego and Google share.

The patterns here come from `_line`, so the quick searches and `read` cannot disagree.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .paths import PLAIN_IN_RULES

SPELLINGS = {
    "user-agent": ("useragent", "user agent"),
    "disallow": ("dissallow", "dissalow", "disalow", "diasllow", "disallaw"),
    "allow": (),
    "crawl-delay": ("crawl delay", "crawldelay"),
    "request-rate": ("request rate",),
    "visit-time": ("visit time",),
    "content-signal": ("content-signals",),
    "content-usage": (),
    "sitemap": ("sitemaps", "site-map"),
    "host": (),
    "license": (),
}
RULES = ("disallow", "allow")
RECORDS = ("crawl-delay", "request-rate", "visit-time", "content-signal", "content-usage")
_FIELDS = {name: field for field, others in SPELLINGS.items() for name in (field, *others)}

_SPACE = r"[ \t\f\v\xa0\u2000-\u200b\u202f\u3000]"
# Spaces and stray non-ASCII characters, such as a broken or repeated BOM, may precede a field name.
_INDENT = r"[^\0-\x08\n\r-\x1f!-\x7f]*"
# A missing colon is forgiven, unless a later one shows that the field has a longer name.
_SEPARATOR = rf"(?::|{_SPACE}+:|{_SPACE}+(?!{_SPACE})(?![^:#\n]*:(?:\s|$))|(?![^#\n]))"
_VALUE = r"([^#\n]*)"


def _names(*fields: str) -> str:
    names = "|".join(name for name, field in _FIELDS.items() if field in fields)
    # A rule right after a BOM is ignored. Other crawlers skip a BOM only at the start of a file,
    # where a rule belongs to no group.
    return rf"(?<!\ufeff)(?:{names})" if set(fields) <= set(RULES) else names


def _line(names: str, value: str = _VALUE, unless: str = "") -> re.Pattern[str]:
    """`unless` is a short cut: first letters that rule a line out."""
    return re.compile(rf"\n(?![{unless}#\n]){_INDENT}(?i:{names}){_SEPARATOR}{value}", re.ASCII)


AGENT_LINE = _line(_names("user-agent"), unless="DASdas")
RULE_LINE = _line(_names(*RULES), value="")
MEMBER_LINE = _line(f"{_names(*RULES)}|{_names(*RECORDS)}", value="")
RECORD_LINE = _line(f"({_names(*RECORDS)})", unless="DAda")
ANY_LINE = _line(f"({_names(*RULES)}|{_names(*(SPELLINGS.keys() - RULES))})")
ALLOW_LINE = _line(_names("allow"), unless="Dd")
DISALLOW_LINE = _line(_names("disallow"))
# Most lines of most files, whose value is a pattern as it stands.
USUAL_DISALLOW_LINE = re.compile(rf"\nDisallow: ([/*]{PLAIN_IN_RULES}*)(?![^\n])")


class Line(NamedTuple):
    """A line that was understood. `field` has its standard spelling, in lower case."""

    number: int
    field: str
    value: str

    def __str__(self) -> str:
        return f"{self.field.capitalize()}: {self.value}".rstrip()


def read(text: str, after: int = 0, kind: re.Pattern[str] = ANY_LINE) -> Iterator[Line]:
    """The lines of `text`, which starts inside line number `after`."""
    number, position = after, 0
    for match in kind.finditer(text):
        number += text.count("\n", position, match.end())
        position = match.end()
        yield Line(number, _FIELDS[match[1].lower()], match[2].strip())
