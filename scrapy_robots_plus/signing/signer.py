"""Makes the headers of RFC 9421 that Web Bot Auth asks for."""

import time
from datetime import datetime, timezone
from functools import lru_cache
from types import SimpleNamespace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from http_message_signatures import HTTPMessageSignaturesException, HTTPMessageSigner, algorithms

from ..urls import site_of
from . import keys

LABEL = "sig1"
LIFETIME = 60
DIRECTORY_PATH = "/.well-known/http-message-signatures-directory"
DIRECTORY_TYPE = "application/http-message-signatures-directory+json"


class Signer:
    def __init__(self, key: Ed25519PrivateKey, agent: str = "", form: str = "string") -> None:
        self._key, self.key_id = key, keys.thumbprint(key.public_key())
        self._signer = HTTPMessageSigner(signature_algorithm=algorithms.ED25519)
        self._agent, self._covered = f'"{agent}"', '"signature-agent"'
        if form == "dictionary":
            self._agent, self._covered = f"{LABEL}={self._agent}", f'{self._covered};key="{LABEL}"'
        # Ed25519 gives the same bytes for the same origin and second, so this only saves the work.
        self._request_headers = lru_cache(256)(self._sign_request)

    def headers_for(self, url: str, host: str | None = None) -> dict[str, str]:
        site = site_of(f"{url.partition(':')[0]}://{host}" if host else url)
        try:
            return self._request_headers(site.origin, int(time.time())) if site else {}
        except HTTPMessageSignaturesException:  # A host that is no valid name cannot be signed for.
            return {}

    def seal(self, digest: bytes) -> dict[str, str]:
        return {"keyid": self.key_id, "signature": keys.seal(self._key, digest)}

    def directory_headers(self, origin: str, lifetime: int) -> dict[str, str]:
        request = SimpleNamespace(method="GET", url=origin + DIRECTORY_PATH, headers={})
        headers = {"Content-Type": DIRECTORY_TYPE}
        response = SimpleNamespace(status_code=200, request=request, headers=headers)
        tag = "http-message-signatures-directory"
        self._sign(response, ['"@authority";req'], tag, int(time.time()), lifetime)
        return headers

    def _sign_request(self, origin: str, now: int) -> dict[str, str]:
        headers = {"Signature-Agent": self._agent}
        request = SimpleNamespace(method="GET", url=origin + "/", headers=headers)
        self._sign(request, ['"@authority"', self._covered], "web-bot-auth", now, LIFETIME)
        return headers

    def _sign(self, message: object, covered: list[str], tag: str, now: int, lifetime: int) -> None:
        prepared = self._signer.prepare(
            message,
            key_id=self.key_id,
            created=datetime.fromtimestamp(now, timezone.utc),
            expires=datetime.fromtimestamp(now + lifetime, timezone.utc),
            label=LABEL,
            tag=tag,
            covered_component_ids=covered,
        )
        self._signer.apply(message, prepared, self._key.sign(prepared.signature_base))
