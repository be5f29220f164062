"""The outcome table: from the replies to one robots.txt attempt to a file or a failure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from email.message import Message
from http.cookiejar import CookieJar
from types import SimpleNamespace
from typing import Any
from urllib.parse import urljoin
from urllib.request import Request

from w3lib.encoding import http_content_type_encoding
from w3lib.url import safe_url_string

from ...robotstxt.text import printable
from ...urls import Site, http_site_of, is_private, site_of, without_credentials, without_query
from .bodies import Reply
from .failures import FetchFailure
from .headers import Headers, freshness

MAX_REDIRECTS = 10
WITHHOLDING_STATUSES = frozenset({401, 403})  # Firewalls give these during a ban.


@dataclass(frozen=True, slots=True)
class FetchedFile:
    """A site's answer: its file, or a 4xx status that says there is none."""

    url: str
    status: int
    fetched_at: float
    body: bytes = b""
    charset: str | None = None
    truncated: bool = False
    etag: str | None = None
    last_modified: str | None = None
    max_age: int | None = None
    led_nowhere: bool = False  # The redirects led nowhere, which counts as 404.
    states_lifetime: bool = False  # False if `max_age` comes from the Age header alone.
    withheld_since: float | None = None  # The site has answered without its rules since this date.
    is_behind_gate: bool = False  # The redirects came back to a URL, as they do to set a cookie.

    @property
    def status_text(self) -> str:
        return "redirects that lead nowhere" if self.led_nowhere else f"HTTP {self.status}"

    @property
    def may_hide_rules(self) -> bool:
        """Whether a site may give this answer in place of its file, as to a wrong login."""
        is_refusal = self.status >= 400 and self.status not in (404, 410)
        is_html_or_json = b"<" in self.body or b"{" in self.body
        is_another_page = is_html_or_json and b"user-agent" not in self.body.lower()
        return is_refusal or is_another_page or self.led_nowhere

    def says_the_same_as(self, other: "FetchedFile") -> bool:
        mine = (self.status, self.body, self.charset, self.truncated)
        return mine == (other.status, other.body, other.charset, other.truncated)


Outcome = FetchedFile | FetchFailure


class Attempt:
    """One try at a site's robots.txt: request `url` with `headers` until `receive` has an end."""

    is_for_robots_txt = True
    is_anonymous = False

    def __init__(
        self,
        site: Site,
        earlier: FetchedFile | None = None,
        known_file: Callable[[str], FetchedFile | None] = lambda url: None,
    ) -> None:
        """`known_file` gives another site's file that need not be asked for again."""
        self.url = site.robots_url
        self._site, self.earlier, self._known_file = site, earlier, known_file
        self.had_login = False  # The sender sets this if it gave the site a login.
        self._redirected: list[str] = []  # The URLs that have answered with a redirect.
        self._cookies: CookieJar | None = None

    @property
    def was_redirected(self) -> bool:
        return bool(self._redirected)

    @property
    def was_led_to_a_login_form(self) -> bool:
        """Whether the redirects have come to a URL that last time asked for a password."""
        if not (self.was_redirected and (page := self.earlier) and page.url == self.url):
            return False
        return page.may_hide_rules and b"password" in page.body.lower()

    @property
    def has_left_the_site(self) -> bool:
        return site_of(self.url) != self._site

    @property
    def takes_a_turn(self) -> bool:
        """False only while the attempt asks a site for its own robots.txt."""
        return self.has_left_the_site or not self.is_for_robots_txt

    @property
    def headers(self) -> dict[str, str]:
        if not self._cookies:
            return self._validators()
        self._cookies.add_cookie_header(request := Request(self.url))
        return {**request.unredirected_hdrs, **self._validators()}

    def receive(self, reply: Reply, now: float) -> Outcome | None:
        status, headers = reply.status, reply.headers
        failure = FetchFailure.from_answer(self.url, status, headers, now)
        if failure.is_files_failure:
            return failure
        is_stated = freshness({**headers, "age": ""}, now) is not None
        lifetime = freshness(headers, now)
        is_behind_gate = self.url in self._redirected
        file = FetchedFile(
            self.url,
            status,
            now,
            max_age=lifetime,
            states_lifetime=is_stated,
            is_behind_gate=is_behind_gate,
        )
        if 200 <= status < 300:
            return replace(
                file,
                body=reply.body,
                charset=http_content_type_encoding(headers.get("content-type")),
                truncated=reply.truncated,
                etag=headers.get("etag"),
                last_modified=headers.get("last-modified"),
            )
        if status == 304 and self.earlier and self._validators():
            kept = self.earlier if file.max_age is None else file
            confirmed = replace(
                self.earlier, fetched_at=now, withheld_since=None, is_behind_gate=is_behind_gate
            )
            return replace(confirmed, max_age=kept.max_age, states_lifetime=kept.states_lifetime)
        if 300 <= status < 400 and status != 304:
            self._keep_cookies(headers)
            return self._follow(headers.get("location"), now)
        return file if 400 <= status < 500 else failure

    def with_target(self, failure: FetchFailure) -> FetchFailure:
        """The failure, naming the URL that failed if redirects led there."""
        target = printable(without_query(self.url))
        if not self.was_redirected or target in failure.cause:
            return failure
        return failure._replace(cause=f"{failure.cause} at {target}")

    def _keep_cookies(self, headers: Headers) -> None:
        if "set-cookie" in headers:
            message, self._cookies = Message(), self._cookies or CookieJar()
            for line in headers["set-cookie"].split("\n"):
                message["Set-Cookie"] = line
            response: Any = SimpleNamespace(info=lambda: message)
            self._cookies.extract_cookies(response, Request(self.url))

    def _may_follow(self, url: str) -> bool:
        return True

    def _validators(self) -> dict[str, str]:
        if not self.earlier or self.earlier.url != self.url:
            return {}
        known = {
            "If-None-Match": self.earlier.etag,
            "If-Modified-Since": self.earlier.last_modified,
        }
        return {name: value for name, value in known.items() if value and value.isprintable()}

    def _follow(self, location: str | None, now: float) -> Outcome | None:
        try:
            joined = urljoin(self.url, safe_url_string((location or "").encode("latin-1")))
            # Escape again, since the host is normalised only in an absolute URL.
            url = safe_url_string(joined)
        except ValueError:
            url = ""
        url, target = without_credentials(url), http_site_of(url)
        # Count hops and not repeats, since a cookie gate redirects to the same URL.
        has_hops_left = len(self._redirected) < MAX_REDIRECTS
        if not (location and target and has_hops_left and self._may_follow(url)):
            if self.earlier and self.earlier.status < 300:
                # A failure keeps the earlier rules in force.
                return FetchFailure("redirects that lead nowhere")
            # RFC 9309 section 2.3.1.2 lets such a file count as missing.
            return FetchedFile(self._site.robots_url, 404, now, led_nowhere=True)
        if is_private(target.host) and not is_private(self._site.host):
            return FetchFailure(f"a redirect to the private address {target.host}")
        self._redirected.append(self.url)
        self.url = url
        return self._known_file(url) if self.has_left_the_site else None


class AnonymousAttempt(Attempt):
    """Asks for robots.txt without the page's login."""

    is_anonymous = True


class HealthCheck(AnonymousAttempt):
    """Asks for robots.txt only to see whether a site answers: past any cache, without a login."""

    is_for_robots_txt = False

    @property
    def headers(self) -> dict[str, str]:
        return {"Cache-Control": "no-cache"}

    def receive(self, reply: Reply, now: float) -> Outcome:
        if reply.status < 400:
            return FetchedFile(self.url, reply.status, now)
        return FetchFailure.from_answer(self.url, reply.status, reply.headers, now)


class ExtraFileAttempt(Attempt):
    """Unlike robots.txt, this file is a page like any other, so it stays within the rules."""

    is_for_robots_txt = False

    def __init__(self, site: Site, path: str, allows: Callable[[str], bool]) -> None:
        super().__init__(site)
        self.url, self._allows = site.origin + path, allows

    def _may_follow(self, url: str) -> bool:
        return site_of(url) == self._site and self._allows(url)
