"""The settings of a lab crawl, taken from plan.json in its folder."""

import json
import socket
from pathlib import Path

import aiohttp
from scrapy.downloadermiddlewares import cookies
from tldextract import TLDExtract

plan = json.loads(Path("plan.json").read_text())

SPIDER_MODULES = ["tests.lab.spiders"]
USER_AGENT = "TestBot/2.0"
LOG_LEVEL, LOG_VERSIONS = "INFO", []
TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False
globals().update(plan["settings"])
if plan["settings"].get("DEFAULT_USER_AGENT"):
    del USER_AGENT


def _on_loopback(resolve):
    """*.test is this machine and no other name exists, so no lookup ever leaves it."""

    def resolve_here(host, *args, **kwargs):
        host = host.decode() if isinstance(host, bytes) else host
        if host.startswith("127."):
            return resolve(host, *args, **kwargs)
        if host != "localhost" and not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *args, **kwargs)

    return resolve_here


cookies._split_domain = TLDExtract(suffix_list_urls=(), cache_dir=None)  # it would fetch its list
socket.gethostbyname = _on_loopback(socket.gethostbyname)
socket.getaddrinfo = _on_loopback(socket.getaddrinfo)
aiohttp.connector.DefaultResolver = aiohttp.ThreadedResolver  # aiodns would go past those.
