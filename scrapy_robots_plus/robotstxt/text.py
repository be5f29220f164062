"""From a file's bytes to text in which every line starts with a line feed."""

from w3lib.encoding import html_to_unicode


def decode(content: str | bytes, charset: str | None, truncated: bool) -> str:
    if isinstance(content, str):
        text = content
    elif content.isascii():
        text = content.decode("ascii")
    else:
        text = html_to_unicode(charset and _content_type(charset, content), content)[1]
    # NUL is no part of the grammar. Without it, UTF-16 that lost its BOM reads as it should.
    text = "\n" + text.replace("\0", "")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text[: text.rindex("\n")] if truncated else text


def own_bytes(content: str | bytes, text: str) -> bytes | None:
    """The file's bytes, if its rules are spelt otherwise there than in UTF-8."""
    if isinstance(content, str) or text.isascii() or b"\0" in content:
        return None
    return content


def _content_type(charset: str, content: bytes) -> str | None:
    """A label counts only if it names a text encoding in which a field name can be read."""
    label = f"text/plain; charset={charset}"
    probe = b"allow:\xff"
    try:
        keeps_ascii = html_to_unicode(label, probe)[1].startswith("allow:")
    except (LookupError, ValueError):
        return None
    return label if keeps_ascii or b"\0" in content else None
