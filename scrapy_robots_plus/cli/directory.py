"""robots-plus directory"""

from argparse import Namespace
from pathlib import Path

from ..signing import require_extra
from ..signing.keys import read_private_key
from ..urls import require_site
from .terminal import CommandError, print_json


def run(options: Namespace) -> int:
    require_extra()
    from ..signing.signer import DIRECTORY_PATH, Signer

    site = require_site(options.url)
    if not site.origin.startswith("https:"):
        raise CommandError("a key directory is served over HTTPS. Give a URL with https://")
    if not 0 < options.days <= 3650:
        raise CommandError("--days must be from 1 to 3650")
    signer, url = Signer(read_private_key(Path(options.key))), site.origin + DIRECTORY_PATH
    headers, body = signer.directory(site.origin, options.days * 86400)
    if options.json:
        print_json({"url": url, "headers": headers, "body": body})
    else:
        lines = (f"{name}: {value}" for name, value in headers.items())
        print(f"Serve this at {url}", "", *lines, "", body, sep="\n")
    return 0
