"""robots-plus keygen and directory"""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path

from ..features.signing import require_extra
from ..features.signing.keys import new_pem, read_private_key, read_public_key, thumbprint
from ..urls import require_site
from .terminal import CommandError, print_json


def keygen(options: Namespace) -> int:
    try:
        with open(options.path, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(new_pem())
    except FileExistsError:
        raise CommandError(f"{options.path} exists, and a key is never overwritten") from None
    except OSError as error:
        raise CommandError(f"cannot write {options.path}: {error.strerror}") from None
    key_id = thumbprint(read_public_key(Path(options.path)))
    print(f"Wrote the key {key_id} to {options.path}. Keep that file secret.")
    return 0


def directory(options: Namespace) -> int:
    require_extra()
    from ..features.signing.signer import DIRECTORY_PATH, Signer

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
