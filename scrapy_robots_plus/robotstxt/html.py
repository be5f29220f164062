"""Rules that a browser, a proxy service or a site's editor has wrapped in HTML."""

import re
from html import unescape

from w3lib.html import replace_tags

_BLOCKS = "html|head|title|body|pre|code|p|div|li|tr|h[1-6]"
_STARTS_AS_PAGE = re.compile(
    rf"[\s\ufeff]*(?:<\?xml[^>]*>\s*)?<(?:!doctype|!--|(?:{_BLOCKS}|meta|script|style|link|span|font)\b)",
    re.I,
).match
_TAG_BESIDE_FIELD = re.compile(
    r"\n(?:user.?agent[^\n<#]*</?br\s*/?>|(?:dis)?allow[^\n<#]*</?br\s*/?>[ \t]*(?![^\n])"
    r"|[ \t]*(?:<[^<>\n]*>[ \t]*)+user.?agent|[^\n<]*(?:</?br\s*/?>[ \t]*)+user.?agent)",
    re.I,
).search
_CODE_TAG = re.compile(r"<(/?)(?:style|script)\b[^<>]*>", re.I)
_AGENT_FIELD = re.compile(r"gent(?:</\w{1,9}>| |&nbsp;){0,9}:").search
_LINE_BREAK = re.compile(rf"(?:</?(?:br|{_BLOCKS})\b[^<>]*>[ \t]*)+\n?", re.I)
# A server may append a comment or a page to a file whose last line has no end.
_APPENDED_MARKUP = re.compile(r"(?<=[^\n>])<!(?:doctype[^\n]*|--[^\n]*?(?:-->|$))", re.I | re.M)
# An entity needs its semicolon, so that `?a=1&copy=2` stays as it is.
_ENTITY = re.compile(r"&#?\w{2,8};")


def is_html(lines: str) -> bool:
    return "<" in lines and bool(_STARTS_AS_PAGE(lines) or _TAG_BESIDE_FIELD(lines))


def plain_text(lines: str) -> str:
    """A file's lines without any markup."""
    if is_html(lines):
        return _page_text(lines)
    return _APPENDED_MARKUP.sub("", lines) if "<!" in lines else lines


def _page_text(lines: str) -> str:
    # This test saves parsing most of the large pages that sites serve in place of a robots.txt.
    if not (_AGENT_FIELD(lines) or "AGENT" in lines):
        return lines
    first, *rest = _CODE_TAG.split(lines)
    after_code = (text for slash, text in zip(rest[::2], rest[1::2], strict=True) if slash)
    text = replace_tags(_LINE_BREAK.sub("\n", "\n".join([first, *after_code])))
    return _ENTITY.sub(lambda entity: unescape(entity[0]), text)
