"""Scrapy's command line in a process of its own, forked from one that has imported Scrapy.

Importing takes longer than most of the crawls do.
"""

import multiprocessing
import os
import runpy
import shlex
import subprocess
import sys
import warnings

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("scrapy.cmdline", "scrapy.core.downloader.handlers.http11", "scrapy.extensions.telnet"),
        *("scrapy.downloadermiddlewares.cookies", "scrapy.extensions.feedexport", "aiohttp.web"),
        *("scrapy.pipelines.files", "scrapy_robots_plus.crawl.middleware", __name__),
        *("playwright.async_api", "redis", "scrapy_robots_plus.crawl.command", "scrapy.squeues"),
        *(f"scrapy.commands.{name}" for name in ("bench", "check", "genspider", "parse", "shell")),
    ]
)


def robots_plus(command, **options):
    """What a command from the docs prints. It must succeed."""
    arguments = [sys.executable, "-m", "scrapy_robots_plus", *shlex.split(command)[1:]]
    return subprocess.run(arguments, capture_output=True, text=True, check=True, **options).stdout


def start_scrapy(command, folder, environment):
    """It writes to the files `out` and `log` in `folder`."""
    for name in ("out", "log"):
        (folder / name).touch()
    process = _FORKS.Process(target=_run, args=(command, folder, environment))
    process.start()
    return process


def _run(command, folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate([os.devnull, "out", "log"]):
        os.dup2(os.open(name, os.O_RDWR), number)
    warnings.filterwarnings("error", ".*deprecat", module="scrapy_robots_plus")
    warnings.filterwarnings("error", category=DeprecationWarning, module="scrapy_robots_plus")
    sys.argv[1:] = command
    sys.path.insert(0, str(folder))
    runpy.run_module("scrapy", run_name="__main__")
