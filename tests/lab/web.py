"""Sites that log every arrival. They are virtual hosts named *.test, on one loopback port."""

import asyncio
import ssl
import time
from dataclasses import dataclass, field
from itertools import pairwise
from threading import Thread
from urllib.parse import urlsplit

import trustme

from .http2 import Http2Connection

RESET = object()  # as an answer: drop the connection


@dataclass
class Answer:
    body: str | bytes = ""
    status: int = 200
    headers: dict = field(default_factory=dict)  # a list of values repeats the header
    after: float = 0
    endless: bool = False  # follow the body with comments until the client hangs up


@dataclass
class Arrival:
    at: float
    path: str
    headers: dict
    answered_at: float | None = None
    body: bytes = b""


def page(html="<p>text", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Answer(html, headers={"Content-Type": "text/html", **named})


def links(*urls):
    return "".join(f'<a href="{url}">link</a>' for url in urls)


def redirect(location, status=302):
    return Answer(status=status, headers={"Location": location})


class Site:
    """An answer is text, an Answer, RESET, a list of those, or a function of the arrival."""

    def __init__(self, host, port, answers, scheme="http"):
        self.host, self.origin, self.answers = host, f"{scheme}://{host}:{port}", answers
        self.log = []

    def url(self, path="/"):
        return self.origin + path

    def urls(self, count, stem="/page"):
        return [self.url(f"{stem}{number}") for number in range(count)]

    @property
    def fetches(self):
        return [arrival for arrival in self.log if arrival.path == "/robots.txt"]

    @property
    def visits(self):
        return [arrival for arrival in self.log if arrival.path != "/robots.txt"]

    @property
    def paths(self):
        return [arrival.path for arrival in self.visits]

    @property
    def gaps(self):
        return [later.at - earlier.at for earlier, later in pairwise(self.visits)]

    def answer(self, arrival):
        self.log.append(arrival)
        answer = (
            self.answers.get(arrival.path) if arrival.path in self.answers else self.answers["*"]
        )
        if isinstance(answer, list):
            answer = answer.pop(0) if len(answer) > 1 else answer[0]
        if callable(answer):
            answer = answer(arrival)
        return Answer(answer) if isinstance(answer, (str, bytes)) else answer


class Web:
    def __init__(self):
        self.is_down = False  # as if our own network were: nothing arrives
        self._sites = {}
        self._servers = []
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port, self._tls = self._listen(), None

    def site(self, robots="", pages=None, host=None):
        """A site with a name of its own, or on a new port of `host`."""
        port = self._listen(host) if host else self.port
        host = host or f"site{len(self._sites)}.test"
        site = Site(host, port, {"/robots.txt": robots, "*": page(), **(pages or {})})
        self._sites[f"{host}:{port}"] = site
        return site

    def own_server(self):
        """A `host` for a site that must not share its address with the others."""
        return f"127.1.{len(self._sites) // 250}.{len(self._sites) % 250 + 1}"

    def secure_site(self, robots="", pages=None, host=None):
        """One that speaks HTTP/1.1 and HTTP/2 over TLS, with a certificate that nobody trusts."""
        if not self._tls:
            self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            trustme.CA().issue_cert("*.test").configure_cert(self._tls)
            self._tls.set_alpn_protocols(["h2", "http/1.1"])
        host, answers = host or f"site{len(self._sites)}.test", {"/robots.txt": robots, "*": page()}
        port = self._listen(host, ssl=self._tls)
        site = self._sites[f"{host}:{port}"] = Site(host, port, answers | (pages or {}), "https")
        return site

    def close(self):
        async def stop():
            for server in self._servers:
                server.close()
            connections = asyncio.all_tasks() - {asyncio.current_task()}
            for connection in connections:
                connection.cancel()
            await asyncio.gather(*connections, return_exceptions=True)

        self._run(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _listen(self, host="", **options):
        address = host if host.startswith("127.") else "127.0.0.1"
        server = asyncio.start_server(self._talk, address, backlog=2048, **options)
        self._servers.append(self._run(server))
        return self._servers[-1].sockets[0].getsockname()[1]

    def _answer_stream(self, headers):
        arrival = Arrival(time.monotonic(), headers[":path"], headers)
        return self._sites[headers[":authority"]].answer(arrival)

    async def _talk(self, reader, writer):
        try:
            if (
                tls := writer.get_extra_info("ssl_object")
            ) and tls.selected_alpn_protocol() == "h2":
                await Http2Connection(reader, writer, self._answer_stream).serve()
            while True:
                arrival = _arrival(await reader.readuntil(b"\r\n\r\n"))
                arrival.body = await reader.readexactly(
                    int(arrival.headers.get("content-length", 0))
                )
                if self.is_down:
                    break
                answer = self._sites[arrival.headers["host"].lower()].answer(arrival)
                if answer is RESET:
                    break
                await asyncio.sleep(answer.after)
                arrival.answered_at = time.monotonic()
                writer.write(_encode(answer))
                while answer.endless:
                    writer.write((b"# more" * 23 + b".\n") * 500)
                    await writer.drain()
                    await asyncio.sleep(0.005)
                if answer.headers.get("Connection") == "close":
                    await writer.drain()
                    return
        except (OSError, EOFError, asyncio.CancelledError):
            pass
        finally:
            writer.close()


def _arrival(head):
    request_line, *header_lines = head.decode("latin-1").strip().split("\r\n")
    headers = dict(line.partition(": ")[::2] for line in header_lines)
    headers = {name.lower(): value for name, value in headers.items()}
    target = request_line.split()[1]
    if target.startswith("http:"):  # the client takes this server for a proxy
        headers["proxied"] = "yes"
        target = urlsplit(target).path
    return Arrival(time.monotonic(), target, headers)


def _encode(answer):
    body = answer.body.encode() if isinstance(answer.body, str) else answer.body
    headers = {"Content-Length": 10**12 if answer.endless else len(body), **answer.headers}
    lines = [f"HTTP/1.1 {answer.status} Status"]
    for name, values in headers.items():
        lines += [f"{name}: {one}" for one in (values if isinstance(values, list) else [values])]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + body
