"""A text file as people save it, line by line, in constant memory."""

import gzip
import io
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, cast

from w3lib.encoding import read_bom

from ..robotstxt.text import decode
from .terminal import CommandError

LONGEST_LINE = 200_000_000

_NOT_TEXT = {
    b"{\\rtf": "rich text",
    b"PK\x03\x04": "a zip, Word or Excel file",
    b"\xd0\xcf\x11\xe0": "a Word or Excel file",
    b"%PDF": "a PDF",
    b"\x1f\x8b": "compressed",
    b"bplist": "a web archive",
}


def is_a_file(typed: str | Path) -> bool:
    return os.path.isfile(typed)  # noqa: PTH113, since a long name would make Path raise


def refuse_if_not_text(head: bytes, name: str) -> None:
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise CommandError(f"{name} is {kind}. Save it as plain text")


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32. Without a BOM, the zero bytes of ASCII characters show UTF-16."""
    if (encoding := read_bom(head)[0]) and encoding != "utf-8":
        return encoding
    even, odd = head[:1000:2].count(0), head[1:1000:2].count(0)
    if 4 * max(even, odd) > len(head[:1000]) and not 4 * min(even, odd) > max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


@contextmanager
def opened(name: str) -> Iterator[IO[bytes]]:
    """A file that can be read again from its start. `-` is standard input."""
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            if name == "-" or not file.seekable():
                stream, file = file, stack.enter_context(TemporaryFile())
                shutil.copyfileobj(stream, file)
        except OSError as error:
            raise CommandError(f"cannot read {name}: {error.strerror}") from None
        yield file


@contextmanager
def unpacked(file: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """A file's content from its start, whether or not it is compressed with gzip."""
    file.seek(0)
    is_packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    try:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if is_packed else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CommandError(f"{name} is damaged or cut off: {error}") from None


def lines_of(file: IO[bytes], name: str) -> Iterator[str]:
    """Yield a file's lines, each with its line feed if it has one."""
    file.seek(0)
    refuse_if_not_text(head := file.read(1000), "standard input" if name == "-" else name)
    file.seek(0)
    wide = wide_encoding(head)
    text = io.TextIOWrapper(file, wide or "latin-1", "replace")
    try:
        while line := text.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise CommandError(f"{name} has a line of more than {LONGEST_LINE:,} characters")
            is_read = wide or line.isascii()
            yield (line if is_read else decode(line.encode("latin-1"))[0]).lstrip("\ufeff")
    finally:
        if not file.closed:
            text.detach()
