"""Keeps text from sites harmless in logs and terminals."""


def printable(text: str, limit: int = 300) -> str:
    """`text` on one line of about `limit` characters at most, with control characters escaped."""
    if len(text) > limit:
        text = f"{text[:limit]}..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
