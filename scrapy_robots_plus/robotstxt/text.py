"""From a file's bytes to lines of text, and from those to what is safe to show."""

from w3lib.encoding import html_to_unicode


def decode(content: str | bytes, charset: str | None = None) -> tuple[str, bytes | None]:
    """The text, and the file's bytes too if they spell it otherwise than UTF-8 does."""
    if isinstance(content, str):
        return content, None
    if content.isascii():
        return content.decode("ascii"), None
    encoding, text = html_to_unicode(charset and _content_type(charset, content), content)
    is_sound_unicode = b"\0" in content or (encoding.startswith("utf") and "\ufffd" not in text)
    return text, None if is_sound_unicode else content


def refuse_if_undecoded(text: str) -> None:
    """A user's text may be garbled, as the w3lib of Python 3.10 takes any bytes for UTF-8."""
    if "\ufffd" in text:
        raise ValueError("it has a character that cannot be read. Save the file as UTF-8")


def as_lines(text: str, truncated: bool = False) -> str:
    # NUL is no part of the grammar. Without it, UTF-16 that lost its BOM reads as it should.
    text = "\n" + text.replace("\0", "")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text[: text.rindex("\n")] if truncated else text


def _content_type(charset: str, content: bytes) -> str | None:
    """A label counts only if it names a text encoding in which a field name can be read."""
    label = f"text/plain; charset={charset}"
    probe = b"allow:\xff"
    try:
        keeps_ascii = html_to_unicode(label, probe)[1].startswith("allow:")
    except (LookupError, ValueError):
        return None
    return label if keeps_ascii or b"\0" in content else None


def printable(text: str, limit: int = 300) -> str:
    """`text` on one line of about `limit` characters at most, with control characters escaped."""
    if len(text) > limit:
        text = f"{text[:limit]}..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
