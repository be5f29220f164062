"""A kill may have cut a feed's last line short, and the next item would be joined to it."""

import json
import mmap
from collections.abc import Callable
from pathlib import Path


def mend_json_lines(path: Path) -> None:
    _mend(path, lambda content, start: len(content) if _is_json(content[start:]) else start)


def mend_csv(path: Path, follows_a_kill: bool) -> None:
    """A row does not show whether it is whole, so it is cut only after a kill."""
    _mend(path, _start_of_row if follows_a_kill else lambda content, start: len(content))


def _mend(path: Path, sound_length: Callable[[mmap.mmap, int], int]) -> None:
    if not (path.is_file() and path.stat().st_size):
        return
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            start, size = content.rfind(b"\n") + 1, len(content)
            if start == size:
                return
            length = sound_length(content, start)
        if length < size:
            file.truncate(length)
        else:
            file.seek(size)
            file.write(b"\n")


def _start_of_row(content: mmap.mmap, start_of_line: int) -> int:
    """A row has several lines if a quote is open at the end of one."""
    start = quotes = 0
    while content.tell() < start_of_line:
        quotes += content.readline().count(b'"')
        start = start if quotes % 2 else content.tell()
    return start


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
