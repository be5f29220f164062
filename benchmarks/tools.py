import os
import platform
import resource
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.lab import Answer, Lab

SPIDERS = {"SPIDER_MODULES": ["benchmarks.spiders"]}
# Thousands of idle connections would run into the limit on open files.
CLOSING_PAGE = Answer("<p>text", headers={"Connection": "close"})


@contextmanager
def new_lab():
    with TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        yield lab


def allow_many_files():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard < 0 else min(hard, 65536), hard))


def hardware():
    machine = f"{os.cpu_count()} cores, {platform.machine()} {platform.system()}"
    return f"{machine}, Python {platform.python_version()}, Scrapy {version('scrapy')}"


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
