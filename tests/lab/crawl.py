"""Starts Scrapy in a process of its own, and reads what its spider noted."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import scrapy

from .processes import start_scrapy
from .web import Web

ROOT = Path(__file__).parents[2]
STOCK_PATH = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"

STOCK = {"ROBOTSTXT_OBEY": True}
ADDON = {"ADDONS": {"scrapy_robots_plus.Addon": 100}}
MIDDLEWARE = {
    "DOWNLOADER_MIDDLEWARES": {STOCK_PATH: None, "scrapy_robots_plus.RobotsPlusMiddleware": 100}
}


def eventually(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def local_environment(**extra):
    """No proxy may carry a test's requests off this machine."""
    kept = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    return {**kept, **extra}


def private_home(folder):
    """Variables that keep a crawl away from the user's real file of turns, on Linux and macOS."""
    home = {"HOME": str(folder / "home")} if sys.platform == "darwin" else {}
    return {"XDG_CACHE_HOME": str(folder / "home"), **home}


def with_setup(settings, setup):
    for name, value in setup.items():
        given = settings.setdefault(name, value)
        settings[name] = {**value, **given} if isinstance(value, dict) else given
    return settings


class Crawl:
    def __init__(self, folder, plan, command):
        folder.mkdir()
        self.folder = folder
        (folder / "plan.json").write_text(json.dumps(plan))
        environment = local_environment(
            SCRAPY_SETTINGS_MODULE="tests.lab.settings",
            **private_home(folder.parent),
        )
        self.process = start_scrapy(command, folder, environment)

    def finish(self, seconds=90, clean=True):
        self.process.join(seconds)
        assert self.process.exitcode is not None, f"it is still running: {self.log[-2000:]}"
        if clean:
            assert "Traceback" not in self.log, self.log[-4000:]
            assert self.process.exitcode == 0, self.log[-4000:]
        return self

    def interrupt(self, seconds=15, clean=True):
        if self.process.is_alive():
            os.kill(self.process.pid, signal.SIGINT)
        return self.finish(seconds, clean)

    def kill(self):
        self.process.kill()
        self.process.join()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def out(self):
        return (self.folder / "out").read_text()

    def notes(self, kind):
        path = self.folder / "notes.jsonl"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [note for note in map(json.loads, whole_lines) if note["kind"] == kind]

    def urls(self, kind):
        return sorted(note["url"] for note in self.notes(kind))

    @property
    def reasons(self):
        return sorted(note["reason"] for note in self.notes("error"))

    @property
    def end(self):
        return self.notes("end")[0]

    @property
    def stats(self):
        return self.end["stats"]


class Lab:
    def __init__(self, folder, setup=ADDON):
        self.folder, self.setup = folder, setup
        self.web = Web()
        self.site = self.web.site
        self._crawls = []

    def start(self, requests=(), setup=None, command=("crawl", "plain"), spider=None, **settings):
        """A request is a URL or Request's arguments. `spider` holds attributes for the spider."""
        settings = with_setup(settings, self.setup if setup is None else setup)
        requests = [{"url": one} if isinstance(one, str) else one for one in requests]
        plan = {"settings": settings, "spider": {"requests": requests, **(spider or {})}}
        self._crawls.append(Crawl(self.folder / f"crawl{len(self._crawls)}", plan, command))
        return self._crawls[-1]

    def crawl(self, *args, **kwargs):
        return self.start(*args, **kwargs).finish()

    def refused(self, *args, **kwargs):
        """The last line of a crawl that must stop before it starts."""
        crawl = self.start(*args, **kwargs).finish(clean=False)
        # Older releases exit with 0 whenever a component cannot be built.
        assert crawl.process.exitcode != 0 or scrapy.version_info < (2, 19)
        assert "Spider opened" not in crawl.log
        return crawl.log.strip().splitlines()[-1]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for crawl in self._crawls:
            crawl.kill()
        self.web.close()
