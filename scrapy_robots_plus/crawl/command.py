"""scrapy robots: `robots-plus check` with a project's own agent and settings."""

import warnings
from argparse import ArgumentParser, Namespace
from urllib.parse import quote

from scrapy.commands import ScrapyCommand
from scrapy.http import Headers
from scrapy.settings import BaseSettings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.python import without_none_values
from scrapy.utils.url import url_is_from_any_domain

from ..cli import COLUMN_HELP, JSON_HELP
from ..cli.terminal import CommandError, complain, run
from ..urls import http_site_of, without_credentials


class Command(ScrapyCommand):
    requires_crawler_process = False
    default_settings = {"LOG_ENABLED": False}

    def syntax(self) -> str:
        return "[options] <url>..."

    def short_desc(self) -> str:
        return "Say whether robots.txt lets this project crawl a URL, and why"

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--spider", help="apply this spider's settings too")
        parser.add_argument("--agent", help="a User-Agent to use in place of the project's")
        parser.add_argument("--column", help=COLUMN_HELP)
        parser.add_argument("--json", action="store_true", help=JSON_HELP)

    def run(self, args: list[str], opts: Namespace) -> None:
        self.exitcode = run(lambda: self._check(args, opts))

    def _check(self, args: list[str], opts: Namespace) -> int:
        # Imported late, because every `scrapy` command loads this module.
        from ..cli.arguments import typed_urls
        from ..cli.check import check_sites
        from ..client import RobotsClient
        from ..settings import obeys_robots_txt
        from .common.messages import default_agent, fixed_agent, plain_headers
        from .compat.hooks import verifies_certificates

        assert self.settings is not None
        settings, spider = self.settings.copy(), None
        if opts.spider:
            loader = get_spider_loader(settings)
            if opts.spider not in loader.list():
                raise CommandError(f"there is no spider named {opts.spider}")
            spider = loader.load(opts.spider)
            spider.update_settings(settings)
        settings.set("JOBDIR", None, settings.maxpriority())
        if not obeys_robots_txt(settings):
            complain("ROBOTSTXT_OBEY is off, so a crawl would ignore what follows")
        urls = (
            one._replace(url=_with_login(one.url, settings, spider))
            for one in typed_urls(args, opts.column)
        )
        sent = opts.agent or default_agent(settings, spider)
        name = opts.agent or fixed_agent(settings) or sent
        headers = Headers(without_none_values(settings.getdict("DEFAULT_REQUEST_HEADERS")))
        # A crawl does not warn of unverified certificates either.
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
        with RobotsClient(
            sent, settings=settings, verify=verifies_certificates(settings)
        ) as client:
            client.core.downloader.for_any_site = plain_headers(headers)
            return check_sites(urls, [name], client, opts.json)


def _with_login(url: str, settings: BaseSettings, spider: object) -> str:
    """A crawl fetches robots.txt with HttpAuthMiddleware's login, which a site may ask for."""
    user = getattr(spider, "http_user", settings["HTTPAUTH_USER"]) or ""
    password = getattr(spider, "http_pass", settings["HTTPAUTH_PASS"]) or ""
    domain = getattr(spider, "http_auth_domain", settings["HTTPAUTH_DOMAIN"])
    site = http_site_of(url) if (user or password) and domain else None
    is_covered = site is not None and url_is_from_any_domain(site.origin, [domain])
    if not is_covered or without_credentials(url) != url:
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
