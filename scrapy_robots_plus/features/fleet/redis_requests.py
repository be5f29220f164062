"""Requests as a fleet's queue keeps them, in scrapy-redis's own serialisation."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from scrapy import Request, Spider
from scrapy.utils.request import request_from_dict

from ...crawl.queue.site_queue import QueueKey
from ...urls import site_of
from ..jobs.unbuilt import Saved, is_request, outline_of


def name_of(url: str, meta: dict[str, Any]) -> bytes:
    """A queue's name: its origin, or a dash if that is not obeyed, then any slot and pause."""
    site, slot, paused_paths = QueueKey.of(url, meta)
    if site and slot == site.host and not paused_paths:
        return site.origin.encode()
    pause = f" {quote(paused_paths)}" if paused_paths else ""
    return f"{site.origin if site else '-'} {quote(str(slot))}{pause}".encode()


def key_of(name: bytes) -> QueueKey:
    origin, *slot_and_pause = name.decode(errors="replace").split(" ", 2)
    site = site_of(origin)
    return QueueKey(site, *map(unquote, slot_and_pause or [site.host if site else ""]))


class Serialiser:
    def __init__(self, spider: Spider, module: Any) -> None:
        self._spider, self._module = spider, module

    def dumps(self, request: Request) -> bytes:
        data = self._module.dumps(request.to_dict(spider=self._spider))
        return data.encode() if isinstance(data, str) else bytes(data)

    def loads(self, data: bytes) -> Request | Exception:
        try:
            return request_from_dict(self._module.loads(data), spider=self._spider)
        except Exception as error:  # A serialiser can raise anything.
            return error

    def outline_of(self, data: bytes) -> Saved | None:
        """What a request says, even if it cannot be rebuilt. None if it is damaged."""
        try:
            saved: Saved = self._module.loads(data)
        except Exception:
            return outline_of(data)
        return saved if is_request(saved) else None


@dataclass(eq=False, slots=True)
class RemoteQueue:
    """A site's queue in Redis that this worker has been offered."""

    name: bytes
    key: QueueKey
    size: int
    example: Request | Exception
    is_persistent: bool = True
    highest_priority: None = None  # Only Redis knows the priorities.
    # Redis has been told that the site is suspended, for the other workers.
    is_marked: bool = False

    def peek(self) -> None:
        return None

    def examples(self) -> list[Request]:
        return [self.example] if isinstance(self.example, Request) else []
