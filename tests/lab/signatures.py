"""Checks Web Bot Auth signatures by RFC 9421 section 2.5, without the library that makes them."""

import re
import time
from base64 import b64decode

from cryptography.hazmat.primitives.serialization import load_pem_private_key

from scrapy_robots_plus.features.signing.keys import new_pem

AGENT = "https://bot.example"


def signing(folder, form="string"):
    (folder / "key.pem").write_bytes(new_pem())
    return {
        "ROBOTS_PLUS_SIGNING_KEY": str(folder / "key.pem"),
        "ROBOTS_PLUS_SIGNATURE_AGENT": AGENT,
        "ROBOTS_PLUS_SIGNATURE_FORM": form,
    }


def parameters_if_sound(folder, headers, authority):
    """Raises InvalidSignature if it is not."""
    label, _, stated = headers["signature-input"].partition("=")
    lines = []
    for component in stated[1 : stated.index(")")].split():
        name = component.split('"')[1]
        value = authority if name == "@authority" else headers[name]
        if member := re.search(r';key="(.*)"', component):
            value = re.search(rf'\b{member[1]}=("[^"]*")', value)[1]
        lines.append(f"{component}: {value}")
    base = "\n".join([*lines, f'"@signature-params": {stated}'])
    signature = b64decode(headers["signature"].removeprefix(f"{label}=").strip(":"))
    key = load_pem_private_key((folder / "key.pem").read_bytes(), None)
    key.public_key().verify(signature, base.encode())
    return stated


def assert_signed(folder, site, form="string"):
    assert site.log
    for arrival in site.log:
        stated = parameters_if_sound(folder, arrival.headers, site.origin.partition("//")[2])
        covered = '"signature-agent"' + ("" if form == "string" else ';key="sig1"')
        assert stated.startswith(f'("@authority" {covered})')
        directory = f"{AGENT}/.well-known/http-message-signatures-directory"
        agent = f'"{AGENT}"' if form == "string" else f'sig1="{directory}"'
        assert arrival.headers["signature-agent"] == agent
        assert 'tag="web-bot-auth"' in stated
        created, expires = (
            int(re.search(rf"{n}=(\d+)", stated)[1]) for n in ("created", "expires")
        )
        age = arrival.at + time.time() - time.monotonic() - created
        assert expires - created == 60
        assert age < 30
