"""Which name in a robots.txt file covers a User-Agent.

Names and User-Agents are reduced to the same form: lower-case words, without versions,
contact addresses or remarks. A name covers a User-Agent in which its words stand whole, in order.
"""

import re
from functools import lru_cache

MAX_AGENT_LENGTH = 1000
MAX_LINE_LENGTH = 20_000
MAX_NAME_WORDS = 12

_BROWSER_WORDS = frozenset(
    {"mozilla", "compatible", "applewebkit", "khtml", "like", "gecko", "chrome", "chromium"}
    | {"safari", "firefox", "opera", "opr", "edge", "edg", "msie", "trident", "version", "mobile"}
    | {"windows", "nt", "macintosh", "linux", "x11", "android", "iphone", "ipad"}
    | {"headlesschrome", "crios", "fxios", "samsungbrowser", "ubuntu"}
)
_PLAIN_NAME = re.compile(r"[a-z0-9_.-]+").fullmatch
# Google reads a star and more words as `*`.
_STAR_AND_MORE = re.compile(r"\*[\s\u200b\ufeff]").match
_VERSION = re.compile(r"v?\d+\.[\d.]+").fullmatch
_PIECES = re.compile(r"[^\s;,()\[\]<>\"]+").findall
_URL = re.compile(r"(?:\burl:|\+)?[a-z]{0,9}://[^\s;,()\[\]<>\"]*")
_AROUND_PARENTHESES = re.compile(r"\(((?:[^()]|\([^()]*\))*)\)?").split
_LISTED = re.compile(r"(?:\([^)]*\)?|[^,(])+").findall
_AFTER_COMPATIBLE = re.compile(r"\bcompatible\s*;.*").findall
_LIKENESS = re.compile(r"(?<![^\s;,])like\s+[^\s;,]+")
_LIKENESS_IN_REMARK = re.compile(r"(?<![^\s;,])like\s+(?:gecko\b|mac os x\b|[^;]*)")


def names_of(value: str) -> tuple[str, ...]:
    """The names on a User-agent line, each of them `*` or words."""
    return _usual_names(value) if len(value) < 100 else _names(value[:MAX_LINE_LENGTH])


def _names(value: str) -> tuple[str, ...]:
    if "," not in value:
        return (name,) if (name := name_of(value)) else ()
    return tuple(dict.fromkeys(filter(None, map(name_of, _LISTED(value)))))


_usual_names = lru_cache(maxsize=4096)(_names)  # The same crawlers are named in file after file.


def name_of(value: str) -> str:
    name = value.strip().lower()
    if name == "*" or _PLAIN_NAME(name):
        return name
    return "*" if _STAR_AND_MORE(name) else " ".join(_words(name))


def covering_names(user_agent: str) -> tuple[str, ...]:
    """Every name that would cover `user_agent`, in order of precedence."""
    return _covering_names(user_agent[:MAX_AGENT_LENGTH])


@lru_cache(maxsize=64)
def _covering_names(user_agent: str) -> tuple[str, ...]:
    words = _words(user_agent.lower())
    names = []
    for start in range(len(words)):
        for end in range(start, min(start + MAX_NAME_WORDS, len(words))):
            # Extension: `foo` covers `foo-news`, as with Protego and Google's own crawlers.
            stems = [words[end][: cut.start()] for cut in re.finditer(r"(?<=.)(?:-|$)", words[end])]
            names += [" ".join([*words[start:end], stem]) for stem in stems]
    names.sort(key=lambda name: (_BROWSER_WORDS.issuperset(name.split()), -len(name)))
    return (*names, "*")


def _words(text: str) -> list[str]:
    """Words in parentheses count after `compatible;`, or if only browser names stand outside."""
    if "(" not in text and "like" not in text:
        return _plain_words(text)
    if "+(" in text:  # Some servers' logs have a plus for each space, and agents get copied there.
        text = text.replace("+", " ")
    parts = _AROUND_PARENTHESES(text)
    parts[::2] = (_LIKENESS.sub("", outside) for outside in parts[::2])
    parts[1::2] = (_LIKENESS_IN_REMARK.sub("", inside) for inside in parts[1::2])
    if not _BROWSER_WORDS.issuperset(_plain_words(" ".join(parts[::2]))):
        parts[1::2] = ("".join(_AFTER_COMPATIBLE(inside)) for inside in parts[1::2])
    return _plain_words(" ".join(parts))


def _plain_words(text: str) -> list[str]:
    """A version or an address may follow a name without a space, as in `bot/1.0+http://`."""
    pieces = _PIECES(_URL.sub("", text.replace("*", "")))
    heads = (piece.partition("/")[0] for piece in pieces)
    return [word for head in heads if not _is_aside(head) and (word := head.rstrip(":"))]


def _is_aside(piece: str) -> bool:
    is_an_address = "@" in piece or piece.startswith("+")
    return is_an_address or bool(_VERSION(piece))
