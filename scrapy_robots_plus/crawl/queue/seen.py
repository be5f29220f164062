"""Keeps requests.seen from getting ahead of the queue, or a crash would lose those between."""

import os
from contextlib import suppress
from typing import IO, Any


class HeldBack:
    """Stands in for the duplicate filter's file."""

    def __init__(self, file: IO[Any]) -> None:
        self._file = file
        self._unwritten = bytearray()

    def write(self, data: bytes | str) -> None:
        self._unwritten += data.encode() if isinstance(data, str) else data

    def commit(self) -> None:
        if self._unwritten:
            descriptor = self._file.fileno()
            with suppress(OSError):  # The disk is full, and the next commit tries again.
                size = os.fstat(descriptor).st_size
                if os.write(descriptor, self._unwritten) == len(self._unwritten):
                    self._unwritten.clear()
                else:
                    os.ftruncate(descriptor, size)

    def flush(self) -> None:
        """Nothing is written before the next commit."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
