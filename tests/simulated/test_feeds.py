"""A job's every item is in a readable feed, unless a warning at its start said why not."""

import csv
import gzip
import io
import json
import marshal
import pickle
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scrapy.exporters import BaseItemExporter, CsvItemExporter, JsonLinesItemExporter
from scrapy.extensions.feedexport import FileFeedStorage

from scrapy_robots_plus.features.jobs.line_files import (
    LineFile,
    remove_torn_csv_row,
    remove_torn_json_line,
)

from ..crawls.common import since_2_20
from ..lab.answers import RULES, paced
from ..lab.simulation import Simulated

PAGES, BATCH = 12, 5
FILLER = bytes(range(256)).hex()
GZIP = ["scrapy.extensions.postprocessing.GzipPlugin"]


class Gzipped(JsonLinesItemExporter):
    def __init__(self, file, **options):
        super().__init__(gzip.GzipFile(fileobj=file, mode="ab", compresslevel=0), **options)

    def finish_exporting(self):
        self.file.close()


class WrittenAtTheEnd(BaseItemExporter):
    def __init__(self, file, **options):
        super().__init__(dont_fail=True, **options)
        self.file, self.items = file, []

    def export_item(self, item):
        self.items.append(item)

    def finish_exporting(self):
        self.file.write(json.dumps(self.items).encode())


class Tabs(CsvItemExporter):
    def __init__(self, file, **options):
        super().__init__(file, delimiter="\t", **options)


def lines(data):
    return [json.loads(line) for line in data.splitlines()]


def rows(data, **dialect):
    return list(csv.DictReader(io.StringIO(data.decode(), newline=""), **dialect))


def records(load):
    def read(data):
        file, found = io.BytesIO(data), []
        while file.tell() < len(data):
            found.append(load(file))
        return found

    return read


READERS = {
    "jsonlines": lines,
    "csv": rows,
    "json": json.loads,
    "xml": lambda data: [{"url": url.text} for url in ElementTree.fromstring(data).iter("url")],
    "pickle": records(pickle.load),
    "marshal": records(marshal.load),
    "gzipped": lambda data: lines(gzip.decompress(data)),
    "at_the_end": json.loads,
    "tabs": lambda data: rows(data, delimiter="\t"),
}
EXPORTERS = {"gzipped": Gzipped, "at_the_end": WrittenAtTheEnd, "tabs": Tabs}


class WithLargeItems(Simulated):
    def parse(self, response):
        self.pages.append(response.url)
        item = {"url": response.url, "text": FILLER * 200}
        yield {**item, "text": object()} if response.url.endswith("/odd") else item


@contextmanager
def full_disk():
    """No file can take a third item."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (250_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def start(sim, folder, options, urls=(), **settings):
    name = "%(batch_time)s-%(batch_id)d" if options.get("batch_item_count") else "items"
    feeds = {f"{folder}/feeds/{name}": options}
    job = {"JOBDIR": str(folder / "job"), "FEEDS": feeds, "FEED_EXPORTERS": EXPORTERS}
    return sim.start(urls, spidercls=WithLargeItems, **job | settings)


def urls_in(folder, options):
    """Only a batch may be unreadable, since its items come again in another."""
    urls, unreadable = set(), Exception if options.get("batch_item_count") else ()
    for file in (folder / "feeds").iterdir():
        with suppress(unreadable):
            data = file.read_bytes()
            data = gzip.decompress(data) if options.get("postprocessing") else data
            urls |= {item["url"] for item in READERS[options["format"]](data)}
    return urls - {"url"}  # Scrapy repeats a CSV file's header on each resume.


def forget_tracebacks(sim):
    sim.records[:] = [one for one in sim.records if not one.exc_info]


@pytest.mark.filterwarnings("ignore")  # Scrapy leaves a file open that it could not finish.
@pytest.mark.parametrize("end", ["stop", "kill", "full disk"])
@pytest.mark.parametrize("postprocessing", [[], GZIP], ids=["plain", "compressed"])
@pytest.mark.parametrize("batch", [0, BATCH])
@pytest.mark.parametrize("format", READERS)
def test_no_item_is_lost_without_a_warning(sim, format, batch, postprocessing, end):
    options = {"format": format, "batch_item_count": batch, "postprocessing": postprocessing}
    options["gzip_compresslevel"] = 0
    site, folder = sim.site(paced(1)), sim.folder / "first"
    crawl = start(sim, folder, options, site.urls(PAGES))
    is_safe = batch or (format in ("jsonlines", "csv") and not postprocessing)
    assert ("would lose items" in sim.log) != bool(is_safe)
    if not is_safe:
        return
    if end == "full disk":
        with full_disk():
            crawl.finish()
        assert crawl.stats["finish_reason"] == "robots_deferred"
        assert "ERROR: Cannot write the feed" in sim.log
        forget_tracebacks(sim)
    else:
        sim.run(7.5)
        if end == "kill":  # A kill leaves just what is on the disk now.
            folder = shutil.copytree(folder, sim.folder / "killed")
        crawl.interrupt()
    assert start(sim, folder, options).finish().reason == "finished"
    assert urls_in(folder, options) == set(site.urls(PAGES))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jsonl", {"format": "jsonlines", "overwrite": True}),
        ("%(batch_id)d.json", {"format": "json", "batch_item_count": 2}),
    ],
)
def test_a_feed_that_a_resume_would_overwrite_draws_a_warning(sim, name, options):
    start(sim, sim.folder, {}, FEEDS={f"{sim.folder}/{name}": options}).finish()
    assert "would lose items" in sim.log


@pytest.mark.parametrize("format", ["gzipped", "pickle"])
def test_a_resume_leaves_a_file_alone_that_is_not_known_to_be_plain(sim, format):
    site, options = sim.site(paced(1)), {"format": format}
    crawl = start(sim, sim.folder, options, site.urls(PAGES))
    sim.run(5)
    crawl.interrupt()
    start(sim, sim.folder, options).finish()
    assert urls_in(sim.folder, options) == set(site.urls(PAGES))


@pytest.mark.parametrize("options", [{"format": "csv"}, {"format": "json", "batch_item_count": 2}])
def test_a_feed_that_cannot_be_opened_loses_no_item(sim, options):
    site = sim.site(paced(1))
    (sim.folder / "feeds").touch()
    assert start(sim, sim.folder, options, site.urls(3)).finish().reason == "robots_error"
    forget_tracebacks(sim)
    (sim.folder / "feeds").unlink()
    start(sim, sim.folder, options).finish()
    assert urls_in(sim.folder, options) == set(site.urls(3))


@pytest.mark.filterwarnings("ignore")  # Scrapy leaves a file open that it could not start.
@pytest.mark.parametrize(
    ("options", "mistake"),
    [
        ({"format": "jsonlines"}, {"encoding": "utf-9"}),
        ({"format": "json", "batch_item_count": 2}, {"encoding": "utf-9"}),
        ({"format": "csv"}, {"item_export_kwargs": {"delimiter": "tab"}}),
    ],
)
def test_a_mistake_in_a_feeds_options_loses_no_item(sim, options, mistake):
    site = sim.site(paced(1))
    assert start(sim, sim.folder, options | mistake, site.urls(5)).finish().reason != "finished"
    assert "Cannot write the feed" in sim.log
    forget_tracebacks(sim)
    start(sim, sim.folder, options).finish()
    assert urls_in(sim.folder, options) == set(site.urls(5))


class FailingStorage(FileFeedStorage):
    def store(self, file):
        file.close()
        if "page1" in Path(file.name).read_text():
            Path(file.name).unlink()
            raise ValueError("the upload failed")


@pytest.mark.parametrize("batch", [1, 100])
def test_the_pages_of_a_batch_that_could_not_be_stored_are_fetched_again(sim, batch):
    site, options = sim.site(paced(1)), {"format": "jsonlines", "batch_item_count": batch}
    crawl = start(sim, sim.folder, options, site.urls(3), FEED_STORAGES={"": FailingStorage})
    assert crawl.finish().stats["finish_reason"] == "robots_deferred"
    forget_tracebacks(sim)
    start(sim, sim.folder, options).finish()
    assert urls_in(sim.folder, options) == set(site.urls(3))


@pytest.mark.parametrize(("format", "batch"), [("jsonlines", 0), ("json", 2), ("at_the_end", 2)])
def test_an_item_that_cannot_be_serialised_holds_nothing(sim, format, batch):
    site, options = sim.site(paced(1)), {"format": format, "batch_item_count": batch}
    crawl = start(sim, sim.folder, options, [*site.urls(2), site.url("/odd")]).finish()
    forget_tracebacks(sim)
    assert crawl.stats["finish_reason"] == "finished"
    assert start(sim, sim.folder, options).finish().pages == []


def test_what_another_program_appended_stays(sim):
    site, options, feed = sim.site(paced(1)), {"format": "jsonlines"}, sim.folder / "feeds/items"
    crawl = start(sim, sim.folder, options, site.urls(2))
    sim.run(0.5)
    with feed.open("a") as file:
        file.write('{"half')
    crawl.finish()
    first, other, second = feed.read_bytes().splitlines()
    assert other == b'{"half'
    assert len(lines(first) + lines(second)) == 2


ESCAPED = {"escapechar": "\\", "doublequote": False}


@pytest.mark.parametrize(
    ("sound", "torn", "options"),
    [
        (b"a\r\n", b"b", {}),
        (b"a\r\n", b"b\r", {}),
        (b'a\r\n"b\nc"\r\n', b'"d', {}),
        (b'a\\"b\r\nc\r\nd\r\n', b"e", ESCAPED),
        (b"'a\"'\nb\n", b"'c", {"quotechar": "'", "lineterminator": "\n"}),
        (b'a\r\n"' + b"b" * 200_000 + b'\n"\r\n', b"c", {}),
        (b"a\r\nanother program's line\n", b"", {}),
        (b"another\rprogram's\rlines\r", b"", {}),
        (b"a\r", b"", {"lineterminator": "\r"}),
        (b"a;b;", b"", {"lineterminator": ";"}),
    ],
    ids=range(10),
)
def test_only_a_torn_row_is_removed(tmp_path, sound, torn, options):
    (tmp_path / "feed").write_bytes(sound + torn)
    remove_torn_csv_row(tmp_path / "feed", options)
    assert (tmp_path / "feed").read_bytes() == sound


@pytest.mark.parametrize("end", [b'x,"5 inch\ny,1\n', b'1,"line one\r\n', b'"d\ne'])
def test_a_quote_that_is_open_over_lines_is_only_closed(tmp_path, end):
    (tmp_path / "feed").write_bytes(b"a\r\n" + end)
    remove_torn_csv_row(tmp_path / "feed", {})
    assert (tmp_path / "feed").read_bytes() == b"a\r\n" + end + b'"\r\n'


def test_workers_that_share_a_feed_leave_no_blank_line(tmp_path):
    def write(_):
        with LineFile((tmp_path / "feed").open("ab"), b"\n", pytest.fail) as file:
            for _ in range(1500):
                file.write(b"x" * 20_000 + b"\n")

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(2)))
    assert (tmp_path / "feed").stat().st_size == 3000 * 20_001


def test_an_odd_item_disturbs_no_other_feed(sim):
    site, batches = sim.site(paced(1)), {"format": "csv", "batch_item_count": 1}
    feeds = {f"{sim.folder}/%(batch_time)s": batches, f"{sim.folder}/all": {"format": "jsonlines"}}
    crawl = start(sim, sim.folder, {}, [site.url("/odd"), *site.urls(3)], FEEDS=feeds).finish()
    forget_tracebacks(sim)
    assert (crawl.reason, len(lines((sim.folder / "all").read_bytes()))) == ("finished", 3)


@pytest.mark.parametrize(
    ("end", "is_kept"), [(b'{"a": 1', False), (b'{"a": 1}', True), (b"#", True)]
)
def test_only_a_torn_line_is_removed(tmp_path, end, is_kept):
    (tmp_path / "feed").write_bytes(b"{}\n" + end)
    remove_torn_json_line(tmp_path / "feed")
    assert (tmp_path / "feed").read_bytes() == b"{}\n" + end * is_kept


class Awaiting(JsonLinesItemExporter):
    def __init__(self, file, simulation, **options):
        super().__init__(file, **options)
        self.simulation = simulation

    @classmethod
    def from_crawler(cls, crawler, file, **options):
        return cls(file, crawler.spider.simulation, **options)

    async def export_item(self, item):
        await self.simulation.sleep(1.3)
        super().export_item(item)


def in_three_parts(item):
    return [{"url": f"{item['url']}#{number}"} for number in range(3)]


@since_2_20
@pytest.mark.parametrize("killed_at", [3.5, 6.5, 9.5])
@pytest.mark.parametrize("exporter", [JsonLinesItemExporter, Awaiting])
def test_no_part_of_an_item_is_lost_when_a_feed_awaits_or_splits_it(sim, exporter, killed_at):
    options = {"format": "jsonlines", "batch_item_count": 2, "item_processor": in_three_parts}
    options |= {"postprocessing": GZIP}
    site, settings = sim.site(paced(1)), {"FEED_EXPORTERS": {"jsonlines": exporter}}
    crawl = start(sim, sim.folder / "first", options, site.urls(PAGES), **settings)
    sim.run(killed_at)
    folder = shutil.copytree(sim.folder / "first", sim.folder / "killed")
    crawl.interrupt()
    assert start(sim, folder, options, **settings).finish().reason == "finished"
    assert len(urls_in(folder, options)) == 3 * PAGES


@since_2_20
def test_a_feed_that_may_only_be_created_loses_no_item_if_it_exists(sim):
    site, options = sim.site(RULES), {"format": "jsonlines", "mode": "create"}
    (sim.folder / "feeds").mkdir()
    (sim.folder / "feeds/items").touch()
    assert start(sim, sim.folder, options, site.urls(5)).finish().reason == "robots_error"
    assert 'set FEED_MODE = "append"' in sim.log
    assert site.paths == []
    (sim.folder / "feeds/items").unlink()
    start(sim, sim.folder, options, site.urls(5)).finish()
    assert urls_in(sim.folder, options) == set(site.urls(5))


@since_2_20
@pytest.mark.parametrize("end", ["stop", "kill"])
@pytest.mark.parametrize("mode", ["create", "overwrite", "append"])
def test_a_job_appends_to_the_feed_that_it_created(sim, mode, end):
    site, options, folder = sim.site(paced(1)), {"format": "jsonlines"}, sim.folder / "first"
    crawl = start(sim, folder, options, site.urls(PAGES), FEED_MODE=mode)
    sim.run(5.5)
    killed = shutil.copytree(folder, sim.folder / "killed")
    crawl.interrupt()
    if end == "kill":
        shutil.rmtree(folder)
        killed.rename(folder)
    assert start(sim, folder, options, FEED_MODE=mode).finish().reason == "finished"
    assert urls_in(folder, options) == set(site.urls(PAGES))
    assert "would lose items" not in sim.log


@since_2_20
@pytest.mark.parametrize("mode", ["create", "overwrite"])
@pytest.mark.parametrize("feed_moves_too", [False, True])
def test_so_does_a_job_that_has_moved(sim, mode, feed_moves_too):
    site, options, folder = sim.site(paced(1)), {"format": "jsonlines"}, sim.folder / "first"
    crawl = start(sim, folder, options, site.urls(PAGES), FEED_MODE=mode)
    sim.run(5.5)
    crawl.interrupt()
    if feed_moves_too:
        folder = folder.rename(sim.folder / "moved")
    job = folder / "job" if feed_moves_too else (folder / "job").rename(sim.folder / "job")
    start(sim, folder, options, FEED_MODE=mode, JOBDIR=str(job)).finish()
    assert urls_in(folder, options) == set(site.urls(PAGES))


@pytest.mark.parametrize("kind", [str, Path])
def test_a_job_overwrites_a_feed_if_told_to(sim, kind):
    site, feed = sim.site(RULES), sim.folder / "items"
    feeds = {kind(feed): {"format": "jsonlines", "overwrite": True}}
    for url in site.urls(2):
        start(sim, sim.folder, {}, [url], FEEDS=feeds).finish()
    assert [item["url"] for item in lines(feed.read_bytes())] == site.urls(2)[1:]
