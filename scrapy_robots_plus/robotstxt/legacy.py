"""How a path would be spelt in a file that is not UTF-8, and that does not say what it is."""

from functools import lru_cache
from operator import add
from urllib.parse import quote, unquote

from .paths import NON_ASCII_ESCAPES

# The encodings that browsers assume for a page without a charset, in one country or another.
ENCODINGS = (
    *(f"cp{number}" for number in (874, 932, 949, 950, 1250, 1251, *range(1253, 1259))),
    *("gbk", "euc_jp", "iso8859_2", "iso8859_7", "cp1252"),
)


@lru_cache(maxsize=4)  # A trail, a purpose or another agent has the same URL matched again.
def legacy_spellings(path: str) -> frozenset[str]:
    """`path` comes from `path_of`, and so has its other characters escaped as UTF-8."""
    runs = NON_ASCII_ESCAPES.findall(path)
    try:
        # A long path may have thousands of runs, so they are converted together, one to a line.
        lines = unquote("\n".join(runs), errors="strict")
    except UnicodeError:
        return frozenset()
    between = NON_ASCII_ESCAPES.split(path)
    return frozenset(_respelt(between, lines, encoding) for encoding in ENCODINGS if runs)


def _respelt(between: list[str], lines: str, encoding: str) -> str:
    # The second byte of a character may be visible ASCII, which stands for itself.
    escaped = quote(lines, safe="\n@[\\]^`{|}", encoding=encoding, errors="xmlcharrefreplace")
    return "".join(map(add, between, [*escaped.split("\n"), ""]))
