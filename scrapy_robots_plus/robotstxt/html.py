"""Rules that a browser, a proxy service or a site's editor has wrapped in HTML."""

import re
from html import unescape

from w3lib.html import replace_tags

_BLOCKS = "html|head|title|body|pre|code|p|div|li|tr|h[1-6]"
_STARTS_AS_PAGE = re.compile(
    rf"[\s\ufeff]*(?:<\?xml[^>]*>\s*)?<(?:!doctype|!--|(?:{_BLOCKS}|meta|script|span)\b)", re.I
).match
_FIELD_BEFORE_BREAK = re.compile(
    r"\n(?:user-agent[^\n<#]*<br ?/?>|(?:dis)?allow[^\n<#]*<br ?/?>[ \t]*(?![^\n]))", re.I
).search
_AGENT_FIELD = re.compile(r"-[Aa](?:gent|GENT)(?:</\w{1,9}>| |&nbsp;){0,9}:").search
_LINE_BREAK = re.compile(rf"(?:</?(?:br|{_BLOCKS})\b[^<>]*>[ \t]*)+\n?", re.I)
# Only with its semicolon, so that `?a=1&copy=2` stays as it is.
_ENTITY = re.compile(r"&#?\w{2,8};")


def is_html(lines: str) -> bool:
    if "<" not in lines:
        return False
    return bool(
        _STARTS_AS_PAGE(lines)
        or (("<br" in lines or "<BR" in lines) and _FIELD_BEFORE_BREAK(lines))
    )


def page_text(lines: str) -> str:
    if not _AGENT_FIELD(lines):  # most pages that stand in for a robots.txt, which are large
        return lines
    text = replace_tags(_LINE_BREAK.sub("\n", lines))
    return _ENTITY.sub(lambda entity: unescape(entity[0]), text)
