"""Makes the headers of RFC 9421 that Web Bot Auth asks for."""

import json
import time
from base64 import b64encode
from collections.abc import Mapping
from datetime import datetime, timezone
from functools import lru_cache
from hashlib import sha256
from types import SimpleNamespace
from urllib.parse import urljoin, urlsplit

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from http_message_signatures import HTTPMessageSignaturesException, HTTPMessageSigner, algorithms

from . import keys

LABEL = "sig1"
LIFETIME = 60
# Pay-per-crawl requires these headers to be signed.
PRICES = ("crawler-max-price", "crawler-exact-price")
DIRECTORY_PATH = "/.well-known/http-message-signatures-directory"
DIRECTORY_TYPE = "application/http-message-signatures-directory+json"


class Signer:
    def __init__(self, key: Ed25519PrivateKey, agent: str = "", form: str = "string") -> None:
        self._key, self.key_id = key, keys.thumbprint(key.public_key())
        self._signer = HTTPMessageSigner(signature_algorithm=algorithms.ED25519)
        self._signs_requests = bool(agent)
        self._agent, self._covered = f'"{agent}"', '"signature-agent"'
        if form == "dictionary":
            # A verifier of this form fetches that very URL as the set of keys.
            is_origin = urlsplit(agent).path in ("", "/")
            url = urljoin(agent, DIRECTORY_PATH) if is_origin else agent
            self._agent, self._covered = f'{LABEL}="{url}"', f'{self._covered};key="{LABEL}"'
        # Ed25519 gives the same signature for the same origin and second, so caching changes
        # nothing.
        self._request_headers = lru_cache(256)(self._sign_request)

    def headers_for(self, url: str, headers: Mapping[str, str]) -> dict[str, str]:
        named = {name.lower(): value for name, value in headers.items()}
        if "signature" in named or not (self._signs_requests and url.lower().startswith("http")):
            return {}
        scheme, authority = urlsplit(url)[:2]
        authority = named.get("host", authority.rpartition("@")[2])
        authority = authority.removesuffix(":443" if scheme == "https" else ":80")
        prices = tuple((name, named[name]) for name in PRICES if name in named)
        # Some libraries would leave a trailing dot out of the header.
        host = {"Host": authority} if authority.partition(":")[0].endswith(".") else {}
        try:
            return host | self._request_headers(f"{scheme}://{authority}", prices, int(time.time()))
        except (HTTPMessageSignaturesException, ValueError):
            return {}  # Such a host or price cannot be signed.

    def seal(self, digest: bytes) -> dict[str, str]:
        return {"keyid": self.key_id, "signature": keys.seal(self._key, digest)}

    def directory(self, origin: str, lifetime: int) -> tuple[dict[str, str], str]:
        """The headers and the body of the key directory."""
        body = json.dumps({"keys": [{**keys.jwk_of(self._key.public_key()), "kid": self.key_id}]})
        digest = b64encode(sha256(body.encode()).digest()).decode()
        headers = {"Content-Type": DIRECTORY_TYPE, "Content-Digest": f"sha-256=:{digest}:"}
        request = SimpleNamespace(method="GET", url=origin + DIRECTORY_PATH, headers={})
        response = SimpleNamespace(status_code=200, request=request, headers=headers)
        covered, tag = ['"@authority";req', '"content-digest"'], "http-message-signatures-directory"
        self._sign(response, covered, tag, int(time.time()), lifetime)
        return headers, body

    def _sign_request(
        self, origin: str, prices: tuple[tuple[str, str], ...], now: int
    ) -> dict[str, str]:
        headers = {"Signature-Agent": self._agent, **dict(prices)}
        covered = ['"@authority"', self._covered, *(f'"{name}"' for name, _ in prices)]
        request = SimpleNamespace(method="GET", url=origin + "/", headers=headers)
        self._sign(request, covered, "web-bot-auth", now, LIFETIME)
        return {name: headers[name] for name in headers if name not in PRICES}

    def _sign(self, message: object, covered: list[str], tag: str, now: int, lifetime: int) -> None:
        prepared = self._signer.prepare(
            message,
            key_id=self.key_id,
            created=datetime.fromtimestamp(now, timezone.utc),
            expires=datetime.fromtimestamp(now + lifetime, timezone.utc),
            label=LABEL,
            tag=tag,
            covered_component_ids=covered,
            use_existing_digest='"content-digest"' in covered,
        )
        self._signer.apply(message, prepared, self._key.sign(prepared.signature_base))
