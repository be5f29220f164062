"""How a path would be spelt in a file that is not UTF-8, and that does not say what it is."""

from urllib.parse import quote, unquote

from .paths import NON_ASCII_ESCAPES

# These are what browsers assume for a page without a charset, in one country or another.
ENCODINGS = (
    *(f"cp{number}" for number in (874, 932, 949, 950, 1250, 1251, *range(1253, 1259))),
    *("gbk", "euc_jp", "iso8859_2", "iso8859_7", "cp1252"),
)


def legacy_spellings(path: str) -> set[str]:
    """`path` comes from `path_of`, and so has its other characters escaped as UTF-8."""
    runs = {found[0] for found in NON_ASCII_ESCAPES.finditer(path)}
    try:
        texts = {escapes: unquote(escapes, errors="strict") for escapes in runs}
    except UnicodeError:
        return set()
    return {_respelt(path, texts, encoding) for encoding in ENCODINGS} if texts else set()


def _respelt(path: str, texts: dict[str, str], encoding: str) -> str:
    def respell(text: str) -> str:
        # The second byte of a character may be visible ASCII, which stands for itself.
        return quote(text, safe="@[\\]^`{|}", encoding=encoding, errors="xmlcharrefreplace")

    return NON_ASCII_ESCAPES.sub(lambda found: respell(texts[found[0]]), path)
