"""Ed25519 keys, as PEM or JWK files."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ...robotstxt.text import as_lines, decode
from . import SigningError

MAX_BYTES = 65536
# With this prefix, no seal can pass for another kind of signature.
_SEAL = b"scrapy-robots-plus trail "


def new_pem() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def read_private_key(path: Path) -> Ed25519PrivateKey:
    if not isinstance(key := _read_key(path), Ed25519PrivateKey):
        raise SigningError(f"{path} is a public key. Signing needs the private one")
    return key


def read_public_key(path: Path) -> Ed25519PublicKey:
    """Read the public key from its own file, a private key's, or a key directory."""
    key = _read_key(path)
    return key.public_key() if isinstance(key, Ed25519PrivateKey) else key


def jwk_of(key: Ed25519PublicKey) -> dict[str, str]:
    raw = key.public_bytes(serialization.Encoding.Raw, serialization.PublicFormat.Raw)
    return {"crv": "Ed25519", "kty": "OKP", "x": _encode(raw)}


def thumbprint(key: Ed25519PublicKey) -> str:
    """A key's id, as RFC 7638 defines it."""
    return _encode(sha256(json.dumps(jwk_of(key), separators=(",", ":")).encode()).digest())


def seal(key: Ed25519PrivateKey, digest: bytes) -> str:
    return _encode(key.sign(_SEAL + digest))


def is_sealed_by(key: Ed25519PublicKey, digest: bytes, signature: str) -> bool:
    try:
        key.verify(_decode(signature), _SEAL + digest)
    except (InvalidSignature, ValueError):
        return False
    return True


def _read_key(path: Path) -> Ed25519PrivateKey | Ed25519PublicKey:
    advice = "Make one with `robots-plus keygen PATH`"
    try:
        with path.expanduser().open("rb") as file:
            text = as_lines(decode(file.read(MAX_BYTES))[0]).strip()
    except OSError as error:
        # What is given as the path may be the key itself.
        shown = path if path.suffix[1:].isalnum() and len(path.suffix) < 6 else "that path"
        raise SigningError(f"cannot read {shown}: {error.strerror}. {advice}") from None
    try:
        key = _from_jwk(text) if text.startswith("{") else _from_pem(text.encode())
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        UnsupportedAlgorithm,
    ):
        key = None
    if not isinstance(key, (Ed25519PrivateKey, Ed25519PublicKey)):
        raise SigningError(f"{path} is no Ed25519 key without a password, as PEM or JWK. {advice}")
    return key


def _from_pem(pem: bytes) -> object:
    if b"PUBLIC KEY-----" in pem and b"PRIVATE KEY-----" not in pem:
        return serialization.load_pem_public_key(pem)
    return serialization.load_pem_private_key(pem, None)


def _from_jwk(text: str) -> object:
    stated = json.loads(text)
    (jwk,) = stated.get("keys", [stated])
    if jwk["crv"] != "Ed25519":
        return None
    if "d" in jwk:
        return Ed25519PrivateKey.from_private_bytes(_decode(jwk["d"]))
    return Ed25519PublicKey.from_public_bytes(_decode(jwk["x"]))


def _encode(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def _decode(text: str) -> bytes:
    return urlsafe_b64decode(text + "==")
