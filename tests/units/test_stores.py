"""One suite for both stores, then what is particular to each."""

import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import pytest

from scrapy_robots_plus.core.pacing import host_documents, leases
from scrapy_robots_plus.core.rules.fetching import FetchedFile
from scrapy_robots_plus.core.stores import sqlite, user
from scrapy_robots_plus.core.stores.base import StoreError
from scrapy_robots_plus.core.stores.sqlite import SqliteStore
from scrapy_robots_plus.settings import Config, SettingError
from scrapy_robots_plus.stores import JOBDIR_FILE, open_store, open_stores

FILE = FetchedFile(
    "https://a.test/robots.txt", 200, 5.0, b"\xff\n\0", "cp1252", True, '"1"', "then", 60
)

# Format version 1, as written by the first release. Every later release must read it.
DESCRIPTION_V1 = (
    '{"url": "https://a.test/robots.txt", "status": 200, "fetched_at": 5.0, "charset": "cp1252", '
    '"truncated": true, "etag": "\\"1\\"", "last_modified": "then", "max_age": 60, '
    '"led_nowhere": false}'
)
TURN_V1 = '{"holder": null, "line": {}, "free_at": 9e9, "delay": 7, "expires_at": 9e9}'
PAUSES_V1 = '{"hosts": {"a.test": [9e9, 30]}, "expires_at": 9e9}'
SQLITE_V1 = f"""
PRAGMA application_id = 1382174763; PRAGMA user_version = 1;
CREATE TABLE copies (origin TEXT PRIMARY KEY, expires_at REAL, description TEXT, body BLOB);
CREATE INDEX copies_by_expiry ON copies (expires_at);
CREATE TABLE documents (key TEXT PRIMARY KEY, expires_at REAL, document TEXT);
INSERT INTO copies VALUES ('https://a.test', 9e9, '{DESCRIPTION_V1}', x'ff0a00');
INSERT INTO documents VALUES ('turn:a.test', 9e9, '{TURN_V1}'), ('pauses', 9e9, '{PAUSES_V1}');
"""


def opened(url):
    return closing(open_store(Config(store=url), {}))


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def count(document, now, seconds=60):
    document.update(count=document.get("count", 0) + 1, expires_at=now + seconds)
    return document["count"]


def assert_reads_version_1(url):
    with opened(url) as store:
        assert store.load("https://a.test") == FILE
        wait = store.update(
            "turn:a.test", lambda *at: leases.take(*at, token="", delay=1, max_delay=9)
        )
        assert wait.length == 7
        assert store.update("host:a.test", host_documents.read).pause.length == 30


def test_a_file_comes_back_whole_in_another_connection(store_url):
    with opened(store_url) as one, opened(store_url) as other:
        assert other.load("a'; --") is None
        one.save("a'; --", FILE, 60)
        assert other.load("a'; --") == FILE


def test_files_and_documents_expire(store_url):
    with opened(store_url) as store:
        store.save("a", FILE, 1)
        store.update("k", lambda document, now: count(document, now, seconds=1))
        time.sleep(1.1)
        assert store.load("a") is None
        assert store.update("k", count) == 1


def test_updates_are_atomic_even_while_a_store_is_being_created(store_url):
    def add_fifty(_):
        with opened(store_url) as store:
            return [store.update("k", count) for _ in range(50)]

    with ThreadPoolExecutor(4) as pool:
        counts = [number for numbers in pool.map(add_fifty, range(4)) for number in numbers]
    assert sorted(counts) == list(range(1, 201))


def test_a_document_that_makes_no_sense_is_an_error_and_stays(store_url):
    with opened(store_url) as store:
        store.update("k", lambda document, now: document.update(count="x", expires_at=now + 60))
        with pytest.raises(StoreError, match="cannot be read"):
            store.update("k", count)
        assert store.update("k", lambda document, now: document["count"]) == "x"


def test_version_1_turns_of_www_move_to_the_bare_name(tmp_path):
    run_sql(tmp_path / "db", SQLITE_V1.replace("turn:", "turn:www.").replace('{"a.', '{"www.a.'))
    assert_reads_version_1(f"sqlite:///{tmp_path}/db")


def test_sqlite_reads_version_1(tmp_path):
    run_sql(tmp_path / "db", SQLITE_V1)
    assert_reads_version_1(f"sqlite:///{tmp_path}/db")


def test_redis_reads_version_1(redis_server):
    stored = {
        "version": 1,
        "copy:https://a.test": DESCRIPTION_V1.encode() + b"\n" + FILE.body,
        "turn:a.test": TURN_V1,
        "pauses": PAUSES_V1,
    }
    redis_server.client.mset({f"robots_plus:{key}": value for key, value in stored.items()})
    assert_reads_version_1(redis_server.url)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (SQLITE_V1 + "PRAGMA user_version = 3", "format version 3.*Upgrade"),
        ("CREATE TABLE theirs (a)", "another program's"),
        (
            SQLITE_V1 + "PRAGMA writable_schema = 1; DELETE FROM sqlite_master WHERE type = 'index'"
            " AND sql IS NOT NULL",
            "damaged",
        ),
    ],
    ids=["newer", "foreign", "corrupt"],
)
def test_an_unreadable_file_is_refused_and_never_written(tmp_path, script, cause):
    run_sql(path := tmp_path / "db", script)
    before = path.read_bytes()
    with pytest.raises(SettingError, match=cause):
        opened(f"sqlite:///{path}")
    assert path.read_bytes() == before


def test_a_newer_redis_store_is_refused_and_never_written(redis_server):
    redis_server.client.set("robots_plus:version", 3)
    with pytest.raises(SettingError, match="format version 3"):
        opened(redis_server.url)
    assert redis_server.client.mget(redis_server.client.keys()) == [b"3"]


def test_a_file_that_makes_no_sense_is_an_error(tmp_path):
    run_sql(tmp_path / "db", SQLITE_V1 + "UPDATE copies SET description = '[]'")
    with opened(f"sqlite:///{tmp_path}/db") as store, pytest.raises(StoreError):
        store.load("https://a.test")


def test_expired_rows_are_pruned(tmp_path, sim):
    with closing(SqliteStore(str(tmp_path / "db"))) as store:
        store.save("old", FILE, 10)
        store.update("old", count)
        sim.run(1000)
        store.save("new", FILE, 10)
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        query = "SELECT origin FROM copies UNION ALL SELECT key FROM documents"
        assert db.execute(query).fetchall() == [("new",)]


@pytest.mark.parametrize(
    "url", ["redis://:pass#word@host/0", "redis://:pass/word@host", "redis://:password@h:x"]
)
def test_a_bad_redis_url_does_not_show_its_password(url):
    with pytest.raises(SettingError, match="not a valid Redis URL") as error:
        opened(url)
    assert url not in str(error.value)


@pytest.mark.parametrize("login", ["", ":wrong@"])
def test_a_redis_url_without_the_right_password_says_so(redis_server, login):
    with pytest.raises(SettingError, match="password is missing or wrong"):
        opened(f"redis://{login}{redis_server.url.partition('@')[2]}")


def test_a_missing_extra_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    monkeypatch.delitem(sys.modules, "scrapy_robots_plus.features.redis_store.store", raising=False)
    with pytest.raises(SettingError, match="pip install redis"):
        opened("redis://host.invalid")


def test_a_store_opens_again_on_a_disk_without_shared_memory(tmp_path):
    (tmp_path / "store-shm").symlink_to(tmp_path / "nowhere" / "shm")
    for expected in None, 1:
        store = SqliteStore(str(tmp_path / "store"))
        store.open()
        assert store.update("key", lambda document, now: document.get("n")) == expected
        store.update("key", lambda document, now: document.update(n=1, expires_at=now + 60))
        store.close()


@pytest.fixture
def layered(tmp_path, monkeypatch):
    """Opens a named store or a job's, in which a locked file fails at once."""
    monkeypatch.setattr(user, "user_file", lambda: tmp_path / "users.db")
    monkeypatch.setattr(sqlite, "TIMEOUT_SECONDS", 0)

    def open_layered(is_of_job=False):
        url = None if is_of_job else f"sqlite:///{tmp_path / JOBDIR_FILE}"
        store = open_stores(Config(store=url), {"JOBDIR": str(tmp_path)}).pace
        store.update("host:a.test", partial(host_documents.pause, seconds=50))
        return stack.enter_context(closing(store))

    with ExitStack() as stack:
        yield open_layered


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield


def test_a_locked_file_of_the_users_keeps_nobody_out_of_a_named_store(
    layered, tmp_path, monkeypatch
):
    store, counts = layered(), []  # The warning comes while the user's file is still being tried.
    with opened(store.name) as teammates, locked(tmp_path / "users.db"):
        monkeypatch.setattr(
            user.logger, "warning", lambda *_: counts.append(teammates.update("other", count))
        )
        store.update("turn:locked.test", count)
    assert counts == [1]


@pytest.mark.parametrize("is_of_job", [False, True])
def test_a_pause_is_read_while_both_files_are_locked(layered, tmp_path, caplog, is_of_job):
    store = layered(is_of_job)
    with locked(tmp_path / "users.db"), locked(tmp_path / JOBDIR_FILE):
        assert store.update("host:a.test", host_documents.read).pause.length == 50
    assert not caplog.text


def test_a_moved_job_keeps_its_pause_after_its_store_was_locked(layered, tmp_path):
    store = layered(is_of_job=True)
    run_sql(tmp_path / "users.db", "DELETE FROM documents")
    with locked(tmp_path / JOBDIR_FILE):
        assert store.update("turn:b.test", count) == 1
    assert store.update("host:a.test", host_documents.read).pause.length == 50


def test_a_damaged_document_is_blamed_on_its_own_file(layered, tmp_path, caplog):
    store = layered()
    damage = "UPDATE documents SET document = json_set(document, '$.backoff', 1)"
    run_sql(tmp_path / JOBDIR_FILE, damage)
    with pytest.raises(StoreError):
        store.update("host:a.test", host_documents.read)
    assert not caplog.text
    run_sql(tmp_path / JOBDIR_FILE, "DELETE FROM documents")
    run_sql(tmp_path / "users.db", damage)
    assert store.update("host:a.test", host_documents.read).backoff is None
    assert "users.db" in caplog.text
