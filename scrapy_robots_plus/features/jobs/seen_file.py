"""Keeps requests.seen from getting ahead of the queue, or a crash would lose those between."""

import os
from typing import IO, Any


class SeenFile:
    def __init__(self, file: IO[Any]) -> None:
        self._file = file
        self._unwritten = bytearray()
        self._latest = b""

    def write(self, data: bytes | str) -> None:
        self._latest += data.encode() if isinstance(data, str) else data

    def take_latest(self) -> bytes:
        """The fingerprint of the request that is being queued, if the filter has noted one."""
        latest, self._latest = self._latest, b""
        return latest

    def add(self, fingerprint: bytes) -> None:
        self._unwritten += fingerprint

    def commit(self) -> None:
        self.add(self.take_latest())  # A project may ask the filter without queueing a request.
        if self._unwritten:
            descriptor = self._file.fileno()
            size = os.fstat(descriptor).st_size
            if os.write(descriptor, self._unwritten) == len(self._unwritten):
                self._unwritten.clear()
            else:
                os.ftruncate(descriptor, size)

    def flush(self) -> None:
        """Nothing is written before the next commit."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
