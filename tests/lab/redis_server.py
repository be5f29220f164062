"""A real Redis or Valkey server on a free loopback port."""

import secrets
import shutil
import socket
import subprocess
from contextlib import suppress

import redis

from .crawl import eventually


def free_port():
    """It lies below those that the system hands out, so no other socket takes it meanwhile."""
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class RedisServer:
    PROGRAM = shutil.which("redis-server") or shutil.which("valkey-server")

    def __init__(self, folder, password=None, options=()):
        """It loads the dump.rdb in `folder`, if there is one."""
        self.port = free_port()
        self._folder, self._password, self._options = folder, password, options
        folder.mkdir(exist_ok=True)
        credentials = f":{password}@" if password else ""
        self.url = f"redis://{credentials}127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self._options]
        options += ["--requirepass", self._password] if self._password else []
        self.process = subprocess.Popen(
            [self.PROGRAM, *options], cwd=self._folder, stdout=subprocess.DEVNULL
        )
        eventually(lambda: is_listening(self.port))

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.wait()


SCRAPY_REDIS = {
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    "SCHEDULER_PERSIST": True,
}
