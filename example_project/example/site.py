"""A small site on this machine that notes when each request reaches it."""

import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from threading import Thread


def links(*paths: str) -> str:
    return "".join(f'<a href="{path}">{path}</a>' for path in paths)


class Site(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(
        self, robots: str, pages: dict[str, str], host: str = "127.0.0.1", per_second: int = 0
    ) -> None:
        """With `per_second`, it answers 429 to any more requests than that within a second."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.robots, self.pages = robots, pages
        self.url = f"http://{host}:{self.server_port}"
        self.robots_fetches = 0
        self.arrivals: list[float] = []
        self.paths: set[str] = set()
        self.per_second, self.refusals = per_second, 0
        Thread(target=self.serve_forever, daemon=True).start()

    def is_over_its_limit(self) -> bool:
        return 0 < self.per_second <= sum(at > time.monotonic() - 1 for at in self.arrivals)

    def report(self) -> str:
        gaps = ", ".join(f"{later - earlier:.2f}" for earlier, later in pairwise(self.arrivals))
        return (
            f"The site saw {self.robots_fetches} robots.txt fetch and {len(self.arrivals)} pages, "
            f"with gaps of {gaps} s."
        )


class Handler(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        if self.path == "/robots.txt":
            self.server.robots_fetches += 1
            kind, text = "text/plain", self.server.robots
        elif self.server.is_over_its_limit():
            self.server.refusals += 1
            return self.send_error(429)
        else:
            self.server.arrivals.append(time.monotonic())
            self.server.paths.add(self.path)
            kind, text = "text/html", self.server.pages.get(self.path, "<p>A page.")
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
        return None

    def log_message(self, *args: object) -> None:
        """The spiders do the talking."""
