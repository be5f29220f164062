"""The commands, as processes."""

import json
import os
import pty
import signal
import subprocess
import sys
from functools import partial
from html import escape

import pytest

from .lab import Answer, eventually
from .lab.answers import RULES, paced

COMMAND = [sys.executable, "-m", "scrapy_robots_plus"]
ROBOTS = """# Hello \x1b[31m
User-agent: mybot
User-agent: twin
Disallow: /café
Crawl-delay: 900
Content-Signal: ai-train=no
User-agent: *
Disallow: /private
Sitemap: https://example.com/map.xml
Host: example.com
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "robots.txt").write_text(ROBOTS, encoding="utf-8")

    def run(*arguments, stdin=b""):
        done = subprocess.run(
            [*COMMAND, *arguments], input=stdin, capture_output=True, cwd=tmp_path
        )
        assert b"Traceback" not in done.stderr
        assert b"\x1b" not in done.stdout + done.stderr
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


def test_a_bare_path_shows_the_limits_for_every_site(run, tmp_path):
    (tmp_path / "sites.toml").write_text('["*"]\nmax_pages = 7\n')
    assert "max_pages: 7" in run("check", "--file", "robots.txt", "--sites", "sites.toml", "/a")[1]


def test_check_against_a_file(run):
    assert run("check", "--file", "robots.txt", "example.com/a") == (
        0,
        "allowed https://example.com/a: no rule applies (group *)\n",
        "",
    )
    status, out, _ = run("check", "--file", "robots.txt", "--agent", "MyBot/2", "/caf%C3%A9")
    assert status == 1
    assert out.splitlines() == [
        "disallowed /caf%C3%A9: Disallow: /café (line 4, group mybot)",
        "  delay: 900 s, above ROBOTS_PLUS_MAX_DELAY: a crawl does not stay open for it",
        "  usage: Content-signal: ai-train=no (robots.txt line 6) refuses ai-train",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_costs_one_fetch_per_site_and_survives_a_bad_url(run, lab, encoding):
    site, down = (lab.site(one, host="127.0.0.1") for one in (paced(2), Answer(status=503)))
    bare = site.url("/private").removeprefix("http://")
    lines = [site.url("/a"), "", "# note", "http://me:pw@:x", f' "{bare}" ', *down.urls(2)]
    status, out, err = run("check", "--json", stdin="\r\n".join(lines).encode(encoding))
    entries = json.loads(out)
    assert [one.get("reason", "error") for one in entries] == [
        *[None, "error", "disallowed"],
        *["unreachable"] * 2,
    ]
    assert entries[2]["line"] == 2
    assert entries[2]["delay"] == 2
    assert status == 2
    assert err == "robots-plus: line 4: not a valid http or https URL: 'http://:x'\n"
    assert len(site.fetches) == len(down.fetches) == 1


def test_an_ascii_locale_changes_no_answer(run, monkeypatch):
    expected = run("check", "--file", "robots.txt", "--agent", "mybot", "/café")
    for name, value in {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}.items():
        monkeypatch.setenv(name, value)
    assert run("check", "--file", "robots.txt", "--agent", "mybot", "/café") == expected
    assert expected[0] == 1


def test_check_agrees_with_a_real_crawl(run, lab):
    answers = [ROBOTS, Answer(RULES, 404), Answer(status=429, headers={"Retry-After": 999})]
    sites = [lab.site(answer, host=lab.web.own_server()) for answer in answers]
    urls = [site.url(path) for site in sites for path in ("/a", "/private", "/a?to=/private")]
    decisions = json.loads(run("check", "--json", "--agent", "TestBot/2.0", *urls)[1])
    crawl = lab.crawl(urls, ROBOTS_PLUS_MAX_PAUSE=60)
    assert crawl.urls("page") == sorted(one["url"] for one in decisions if one["allowed"])
    assert {(note["url"], note["reason"], note["line"]) for note in crawl.notes("error")} == {
        (one["url"], one["reason"], one["line"]) for one in decisions if not one["allowed"]
    }


def test_show(run, lab):
    status, out, _ = run("show", "robots.txt")
    assert status == 0
    assert "User-agent: mybot, twin (delay: 900 s)\n     4  Disallow: /café\n" in out
    assert "Comments\n  Hello \\x1b[31m" in out
    site = lab.site(ROBOTS, host="127.0.0.1")
    shown = json.loads(run("show", site.origin, "--agent", "other", "--json")[1])
    assert [group["agents"] for group in shown["groups"]] == [["*"]]
    assert shown["sitemaps"] == ["https://example.com/map.xml"]
    assert "everything is allowed" in run("show", "-")[1]


def test_lint(run, lab):
    assert run("lint", "-", stdin=RULES.encode()) == (0, "", "")
    assert run("lint", "robots.txt")[1].startswith('robots.txt:2: no-inheritance "mybot" may')
    status, out, _ = run("lint", "-", stdin=b"User-agent: *\nDisallow: \x1ba")
    assert status == 1
    assert out[:30] == '-:2: no-leading-slash "\\x1ba" '
    huge, missing = (
        lab.site(one, host="127.0.0.1") for one in (Answer(RULES, endless=True), Answer(status=404))
    )
    assert [one["code"] for one in json.loads(run("lint", huge.origin, "--json")[1])] == [
        "oversize"
    ]
    assert "no file to check" in run("lint", missing.origin)[2]
    assert f"reading {missing.origin}/robots.txt" in run("lint", missing.url("/staging.txt"))[2]
    signals = b"User-agent: *\nContent-Usage: /a train-ai=n\nContent-Usage: train-ai=no"
    assert run("lint", "-", stdin=signals)[1].startswith("-:3: bad-signal")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lint", "missing.txt"], "cannot read missing.txt"),
        (["show", "./folder/missing"], "cannot read"),
        (["show", "ftp://example.com"], "not a valid"),
        (["check", "--file", ".", "/a"], "cannot read ."),
        (["check", "--file", "robots.txt", "a b"], "not a valid"),
        (["check", "--file", "robots.txt", "index.php"], "a path starting with /"),
        (["lint", "robots.old"], "cannot read robots.old"),
        (["check", "--purpose", "fun", "/a"], "any of search"),
        (["show", "ftp://example.com/" + "a" * 300], "not a valid"),
        (["status", "a" * 300], "there is no store"),
        (["check"], "give at least one URL"),
    ],
)
def test_a_wrong_call_gives_one_line(run, arguments, message):
    status, out, err = run(*arguments)
    assert status == 2
    assert out == ""
    assert err.count("\n") == 1
    assert message in err


def test_an_unreachable_site_gives_one_line(run, lab):
    site = lab.site(Answer(status=500), host="127.0.0.1")
    assert run("show", site.origin) == (
        2,
        "",
        f"robots-plus: {site.origin}/robots.txt gave HTTP 500\n",
    )


def test_a_terminal_gets_colour_and_a_progress_bar(lab):
    site = lab.site(RULES, host="127.0.0.1")
    ours, theirs = pty.openpty()
    environment = {**os.environ, "NO_COLOR": "", "TQDM_NCOLS": "80", "TQDM_NROWS": "24"}
    subprocess.run(
        [*COMMAND, "check", *site.urls(2)], stdout=theirs, stderr=theirs, env=environment
    )
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"\x1b[32mallowed" in shown
    assert b"0 URLs" in shown


def test_scrapy_robots_uses_the_projects_agent_and_settings(lab):
    site = lab.site("User-agent: testbot\nCrawl-delay: 2\nContent-Signal: search=no\nAllow: /\n")
    command = ["robots", site.url("/a"), "--spider", "plain"]
    settings = {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": False, "ROBOTSTXT_OBEY": False}
    check = lab.start(command=command, ROBOTS_PLUS_PURPOSES=["search"], **settings).finish(
        clean=False
    )
    assert check.process.exitcode == 1
    assert check.out.startswith(f"purpose {site.url('/a')}: Content-signal: search=no")
    assert "ignored since ROBOTS_PLUS_OBEY_CRAWL_DELAY is off" in check.out
    assert "ROBOTSTXT_OBEY is off" in check.log
    assert site.fetches[0].headers["user-agent"] == "TestBot/2.0"
    assert "no group covers" in lab.crawl(command=[*command[:2], "--agent", "other"]).out
    assert lab.crawl(command=command[:2]).out.startswith("allowed")
    assert "no spider named x" in lab.refused(command=[*command[:3], "x"])


def test_scrapy_robots_says_when_it_used_a_stored_copy(lab):
    command, store = ["robots", lab.site().url()], f"sqlite:///{lab.folder}/robots.db"
    assert "stored copy" not in lab.crawl(command=command, ROBOTS_PLUS_STORE=store).out
    again = lab.crawl(command=command, ROBOTS_PLUS_STORE=store).out
    assert "stored copy of robots.txt, whose age is 0:00:" in again


def test_a_closed_pipe_ends_the_output_quietly(tmp_path):
    (tmp_path / "big.txt").write_text("User-agent: *\n" + "Disallow: /a\n" * 30000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "show", "big.txt"], cwd=tmp_path, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 141


PDF = "https://a.test/report.pdf"


@pytest.fixture
def check(run, tmp_path):
    (tmp_path / "pdf.txt").write_text("User-agent: *\nDisallow: /*.pdf$\n")

    def check(text, *options):
        status, out, err = run("check", "--file", "pdf.txt", *options, stdin=text.encode())
        return status, [line.partition(": ")[0] for line in out.splitlines()], err

    return check


@pytest.mark.parametrize(
    "text",
    [
        f"{PDF},Annual report",
        f"URL\r\n{PDF}\r\n",
        f"Export of today\n\nTitle;Link;Size\nReport;{PDF};1,5\n;;\n",
        f"sep=|\n7|{PDF}\n",
        f"{PDF}\t7\n",
        f'url,text,referrer\n"{PDF}","two\nlines",https://b.test/\n',
        f'{{"title": "a", "url": "{PDF}", "image": "https://b.test/"}}\n',
        f'[\n{{"link": "{PDF}"}}\n]',
        f'[\n  {{\n    "url": "{PDF}"\n  }}\n]',
        f'```\n{PDF},"two\nlines"\n```',
        "me:password@a.test/report.pdf",
    ],
)
def test_a_list_is_read_as_people_save_it(check, text):
    assert check(text) == (1, [f"disallowed {PDF}"], "")


@pytest.mark.parametrize(
    ("text", "cause", "column"),
    [
        (f"{PDF},2024", "line 1: its URL may be the whole line or only", "1"),
        (f"{PDF},1\n{PDF},2", 'every line has a ","', "1"),
        (f"from,to\nhttps://b.test/,{PDF}", "one of: from, to", "to"),
        (f'{{"a": "https://b.test/", "b": "{PDF}"}}', "one of: a, b", "b"),
    ],
)
def test_what_can_be_read_two_ways_is_not_guessed(check, text, cause, column):
    status, verdicts, err = check(text)
    assert status == 2
    assert verdicts == []
    assert cause in err
    assert set(check(text, "--column", column)[1]) == {f"disallowed {PDF}"}


@pytest.mark.parametrize(
    "text",
    [
        "url,referer\na.test/report.pdf,https://a.test/\n",
        f"url,referer\n{PDF},https://a.test/\n,https://a.test/\n,https://a.test/\n",
        f'{{"url": null, "image": "https://a.test/"}}\n{{"url": "{PDF}", "image": "https://a.test/"}}',
        f"title,url\n#1 best seller,{PDF}\nOther,https://a.test/\n",
        f'url\ttitle\nhttps://a.test/\t"Open\n{PDF}\tTwo\n',
        "One,https://a.test/\nTwo,https://a.test/report,2024.pdf\nThree,https://a.test/\n",
        f'title,file_urls\nx,"{PDF},https://a.test/"\n',
        f"https://a.test/ {PDF} https://a.test/",
        f'["{PDF}", "https://a.test/"]',
        "url,title\nhtps://a.test/report.pdf,Typo\nhttps://a.test/,Fine\n",
        "https://me:hunter,2@a.test/x,A title",
    ],
)
def test_no_list_hides_a_forbidden_url_or_shows_a_password(check, text):
    status, _, err = check(text)
    assert status > 0
    assert "hunter" not in err


def test_an_accent_that_was_saved_apart_is_the_same_letter(run):
    arguments = "check", "--file", "robots.txt", "--agent", "mybot"
    assert run(*arguments, stdin="/cafe\u0301".encode()) == run(*arguments, "/café")


def test_a_comma_in_a_plain_lists_url_stays(check):
    assert check(f"https://a.test/@1,2\n{PDF}\n")[1] == [
        "allowed https://a.test/@1,2",
        f"disallowed {PDF}",
    ]


@pytest.mark.parametrize(
    ("content", "status", "said"),
    [
        (b"{\\rtf1 User-agent: *\\\nDisallow: /caf\\\n}", 2, "rich text"),
        (b"<html><body><form>Please sign in</form>", 2, "a web page"),
        (b"<html>Sign in\nUser-agent: Mozilla/5.0\n", 2, "a web page"),
        (b"Access denied\nHost: a.test", 2, "some other text"),
        ("User-agent: *\nDisallow: /caf\u00e9".encode("utf-16-le"), 1, "disallowed"),
        (b"# nothing yet\n", 0, "allowed"),
    ],
)
def test_a_file_that_is_no_robots_txt_is_never_a_silent_yes(run, tmp_path, content, status, said):
    (tmp_path / "saved").write_bytes(content)
    found, out, err = run("check", "--file", "saved", "/caf%C3%A9")
    assert found == status
    assert said in out + err


@pytest.mark.parametrize("url", ["me:password@host/x", "https://me:pass/word@host/x"])
def test_a_password_is_never_echoed(run, url):
    for command in (["check", "--json", "--file", "robots.txt"], ["show"]):
        assert "word" not in "".join(run(*command, url)[1:])


def test_a_table_of_urls_by_crawler_for_a_purpose(run, lab):
    reserved = {"/.well-known/tdmrep.json": '[{"location": "/papers", "tdm-reservation": 1}]'}
    site = lab.site("User-agent: one\nDisallow: /a\n", reserved, host="127.0.0.1")
    options = ["--agent", "One", "--agent", "Two", "--purpose", "ai-train"]
    status, out, _ = run("check", *options, site.url("/a"), site.url("/papers/1"))
    assert status == 1
    assert len(site.log) == 2
    assert [line.split() for line in out.splitlines()] == [
        ["One", "Two", "URL"],
        ["disallowed", "allowed", site.url("/a")],
        ["purpose", "purpose", site.url("/papers/1")],
    ]


def test_ctrl_c_does_not_wait_for_a_silent_site(lab):
    site = lab.site(Answer(RULES, after=60), host="127.0.0.1")
    hears_it = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # The tests may ignore it.
    with subprocess.Popen([*COMMAND, "check", site.url()], preexec_fn=hears_it) as process:
        eventually(lambda: site.log)
        process.send_signal(signal.SIGINT)
        assert process.wait(8) == 130  # A fetch ends by itself only after ten seconds.


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ("/a 2>&-", 0),
        ("/a >&- <&-", 0),
        ("/a >/dev/full", 2),
        ("--json many.txt | head -1", 0),
    ],
)
def test_a_stream_that_is_closed_or_full(tmp_path, rest, status):
    (tmp_path / "robots.txt").write_text(RULES)
    (tmp_path / "many.txt").write_text("/a\n" * 2000)
    command = f"{' '.join(COMMAND)} check --file robots.txt {rest}"
    done = subprocess.run(command, shell=True, capture_output=True, cwd=tmp_path, text=True)
    assert done.returncode == status
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "listed",
    [
        "title,url\n#1 deal,example.com/private\nother,example.com/a",
        "http://example.com/a/..\\private",
        '{"url": "http://example.com/pri\\tvate"}',
    ],
)
def test_a_forbidden_url_is_found_however_it_is_listed(run, listed):
    assert run("check", "--file", "robots.txt", stdin=listed.encode())[0] == 1


def test_robots_txt_is_read_with_the_login_that_a_crawl_has(run, lab):
    def new_site():
        def robots(arrival):
            is_let_in = arrival.headers.get("authorization") == "Basic dTpwL3E="
            return RULES if is_let_in else Answer(status=401)

        return lab.site(robots, host="127.0.0.1")

    assert run("check", new_site().url("/private").replace("http://", "u:p%2Fq@"))[0] == 1
    own, other = new_site(), new_site()
    urls = f"from,to\n{own.url()},{own.url('/private')}\n{own.url()},{other.url()}"
    (lab.folder / "urls.csv").write_text(urls)
    login = {"USER": "u", "PASS": "p/q", "DOMAIN": own.origin.removeprefix("http://")}
    options = [f"--set=HTTPAUTH_{name}={value}" for name, value in login.items()]
    command = [sys.executable, "-m", "scrapy", "robots", *options, "--column=to", "urls.csv"]
    done = subprocess.run(command, capture_output=True, cwd=lab.folder, text=True)
    assert done.stdout.startswith(f"disallowed {own.url('/private')}")
    assert ["authorization" in one.headers for one in other.log] == [False]


@pytest.mark.parametrize(
    ("ahead", "encoding"),
    [
        *(("", "utf-8"), ("\n", "utf-8"), ("\ufeff", "utf-16"), ("\ufeff\r\n ", "iso-8859-1")),
        *(("<!-- cached -->\n", "utf-8"), ('<?xml version="1.0"?>', "utf-8")),
    ],
)
def test_what_stands_ahead_of_a_sitemaps_declaration_spoils_no_url(run, ahead, encoding):
    url, declaration = "http://example.com/é?a&b", f'<?xml version="1.0" encoding="{encoding}"?>'
    xml = f"{declaration}<urlset><url><loc>{escape(url)}</loc></url></urlset>"
    status, out, _ = run("check", "--file", "robots.txt", stdin=(ahead + xml).encode())
    assert (status, out.split()[1]) == (0, f"{url}:")


def test_a_comment_in_a_table_and_a_mail_address_are_no_urls(run):
    table = b"name,url\n# left out, /private is forbidden, see above\n# old,/private\nnew,/a"
    assert run("check", "--file", "robots.txt", stdin=table)[0] == 0
    assert run("check", "--file", "robots.txt", "mailto:me@example.com")[0] == 2
