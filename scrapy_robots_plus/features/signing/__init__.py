"""Web Bot Auth. The modules here need the signing extra, so only this one is always imported."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Protocol

HEADERS = ("Signature", "Signature-Input", "Signature-Agent")


class SigningError(ValueError):
    """The message names the fix, and never holds a part of a key."""


class Signs(Protocol):
    def headers_for(self, url: str, headers: Mapping[str, str]) -> dict[str, str]:
        """What to add to a request that leaves now. One that is signed already gets nothing."""

    def seal(self, digest: bytes) -> dict[str, str]:
        """The members that a trail's `end` event gets."""


def require_extra() -> None:
    if find_spec("http_message_signatures") is None:
        raise SigningError(
            "signing needs the signing extra of scrapy-robots-plus. "
            "Run: pip install http-message-signatures"
        )
