import gc
import os
import random
import zlib

import pytest
from hypothesis import HealthCheck, settings

from .lab import ADDON, MIDDLEWARE, Lab, RedisServer, browser
from .lab.crawl import private_home
from .lab.redis_server import SCRAPY_REDIS
from .lab.simulation import Simulation

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Real crawls mostly wait and simulated ones compute, so a mix keeps the processors busy."""
    items.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))


def pytest_collection_finish():
    """The lab's sites run in this process, and would stall while all its modules are scanned."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)  # Frequent collections took a twentieth of the simulations' time.


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name, value in private_home(tmp_path).items():
        monkeypatch.setenv(name, value)
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("ROBOTS_PLUS_"):
            monkeypatch.delenv(name)


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(params=[MIDDLEWARE, ADDON], ids=["middleware", "addon"])
def either(request, lab):
    """A lab for what must hold with the middleware alone, and with the queue too."""
    lab.setup = request.param
    return lab


@pytest.fixture
def sim(tmp_path):
    random.seed(0)  # Jitter comes from this generator.
    with Simulation(tmp_path) as simulation:
        yield simulation


@pytest.fixture(params=[MIDDLEWARE, ADDON], ids=["middleware", "addon"])
def either_sim(request, sim):
    sim.setup = request.param
    return sim


@pytest.fixture
def few_looks_at_the_store(monkeypatch):
    """For a crawl that is alone for hours, since those looks would take most of the test's time."""
    monkeypatch.setattr("scrapy_robots_plus.core.sharing.NOTICE_SECONDS", 60)


def require(program, name):
    if not program:
        stop = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
        stop(f"needs {name} on PATH")


@pytest.fixture
def chromium():
    require(browser.PROGRAM, "chromium")
    return browser.SETTINGS


@pytest.fixture
def redis_server(tmp_path):
    require(RedisServer.PROGRAM, "redis-server or valkey-server")
    server = RedisServer(tmp_path, password="s3cret-word")
    yield server
    server.stop()


@pytest.fixture
def fleet(redis_server):
    """The settings of a scrapy-redis worker."""
    return {**SCRAPY_REDIS, "REDIS_URL": redis_server.url}


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return f"sqlite:///{tmp_path}/stores/robots.db"
