"""Output and errors, as every command shows them."""

import io
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from ..robotstxt.text import printable

_COLOURS = {"red": 31, "green": 32, "yellow": 33, "faint": 2, "bold": 1}


class CommandError(Exception):
    """Shown as one line, with exit status 2."""


def run(command: Callable[[], int]) -> int:
    for name in "stdin", "stdout", "stderr":
        if getattr(sys, name) is None:  # The caller has closed it.
            setattr(sys, name, Path(os.devnull).open("r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = command()
        sys.stdout.flush()
    except (CommandError, ValueError) as error:
        complain(str(error))
        return 2
    except KeyboardInterrupt:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(130)  # A usual exit would wait for a pool's threads, which would go on fetching.
    except OSError as error:
        # The output may have failed, as in a pipe into `head`, and would do so again at exit.
        with suppress(OSError):
            sys.stdout.flush()
        with suppress(io.UnsupportedOperation):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        complain(str(error))
        return 2
    return status


def complain(message: str) -> None:
    """Print a line on standard error, above any progress bar."""
    from tqdm import tqdm  # Imported late, because every `scrapy` command loads this module.

    tqdm.write(f"robots-plus: {printable(message, 1000)}", sys.stderr)


def coloured(text: str, colour: str) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e12))))


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))
