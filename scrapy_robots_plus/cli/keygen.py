"""robots-plus keygen"""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path

from ..signing.keys import new_pem, read_public_key, thumbprint
from .terminal import CommandError


def run(options: Namespace) -> int:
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
