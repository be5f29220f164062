"""Checks each run's lines against the digest in its `end` event."""

import json
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

from ...features.signing.keys import is_sealed_by, read_public_key
from . import Event, Problem

_SEAL = ("digest", "keyid", "signature")


class Seals:
    def __init__(self, key_path: str | None) -> None:
        self._key = read_public_key(Path(key_path)) if key_path is not None else None
        # Each open run's digest, and the file and line where it began.
        self.open_runs: dict[str, tuple[Any, str, int]] = {}
        self.ended_runs: set[str] = set()

    def add(self, text: str, event: Event, file: str, number: int) -> list[str]:
        if (run := event.get("run")) is None:
            is_within_a_run = any(begun_in == file for _, begun_in, _ in self.open_runs.values())
            return ["it belongs to no run"] if self._key or is_within_a_run else []
        if not isinstance(run, str):
            return ["the id of its run is no text"]
        if run in self.ended_runs:
            return ["it comes after the end of its run"]
        if run not in self.open_runs:
            self.open_runs[run] = sha256(), file, number
        digest = self.open_runs[run][0]
        is_end = event["event"] == "end" or "digest" in event
        if not is_end:
            digest.update(f"{text.strip()}\n".encode(errors="replace"))
            return []
        del self.open_runs[run]
        self.ended_runs.add(run)
        bare = {name: value for name, value in event.items() if name not in _SEAL}
        digest.update(f"{json.dumps(bare)}\n".encode())
        if digest.hexdigest() != event.get("digest"):
            return [f"a line of run {run} was changed, added or removed"]
        if self._key and not is_sealed_by(self._key, digest.digest(), event.get("signature", "")):
            return [f"run {run} is not signed by that key"]
        return []

    def problems(self) -> Iterator[Problem]:
        for run, (_, file, number) in self.open_runs.items() if self._key else ():
            yield Problem(file, number, f"run {run} has no end, so it is not signed")
