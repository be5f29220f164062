"""Which entries apply to a site, and what a wrong one is told."""

import pytest
import w3lib

from scrapy_robots_plus.settings import Config, SettingError
from scrapy_robots_plus.terms import Terms
from scrapy_robots_plus.urls import site_of

DETECTS_ENCODINGS = w3lib.version_info >= (2, 6)  # Python 3.10 gets an earlier release.
KEYS = [
    "*",
    "*.example.com",
    "shop.example.com",
    "shop.example.com:443",
    "https://shop.example.com",
]


def terms_of(url, sites):
    return Config.from_settings({"ROBOTS_PLUS_SITES": sites}).terms_of(site_of(url))


@pytest.mark.parametrize(
    ("url", "most_specific"),
    [
        ("https://notexample.com/", 0),
        ("https://example.com/", 1),
        ("http://www.shop.example.com:8080/", 2),
        ("https://www.shop.example.com/", 3),
        ("https://SHOP.example.com./", 4),
    ],
)
def test_exclusions_add_up_and_the_most_specific_entry_decides_the_rest(url, most_specific):
    sites = {
        key: {"delay": n, "min_delay": 9 - n, "disallow": [f"/{n}"]} for n, key in enumerate(KEYS)
    }
    excluded = tuple(f"/{n}" for n in range(most_specific + 1))
    expected = Terms(disallow=excluded, delay=most_specific, min_delay=9)
    assert terms_of(url, dict(reversed(sites.items()))) == expected


def saved_as(encoding, folder):
    (file := folder / "sites.toml").write_bytes('["café.fr"]\r\nnote\xa0= "é"\r\n'.encode(encoding))
    return file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(tmp_path, encoding):
    assert terms_of("https://xn--caf-dma.fr/", saved_as(encoding, tmp_path)) == Terms(note="é")


def test_a_file_in_a_windows_code_page_reads_the_same_or_is_refused(tmp_path):
    file = saved_as("cp1252", tmp_path)
    if DETECTS_ENCODINGS:
        assert terms_of("https://xn--caf-dma.fr/", file) == Terms(note="é")
    else:
        with pytest.raises(SettingError, match="Save the file as UTF-8"):
            terms_of("https://xn--caf-dma.fr/", file)


def test_a_pattern_that_was_garbled_is_refused_since_it_would_exclude_nothing(tmp_path):
    (file := tmp_path / "sites.toml").write_bytes(b'\xef\xbb\xbf["*"]\ndisallow = ["/caf\xe9"]')
    with pytest.raises(SettingError, match="Save the file as UTF-8"):
        terms_of("https://a.example/", file)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("[shop.example]\ndelay = 1", r'Write \["shop.example"\]'),
        ('["a.example/api"]', "put paths in allow"),
        ('["a.example"]\nallow = ["api/"]', "Write '/api/'"),
        ('["a.example"]\nmindelay = 1', "Did you mean min_delay"),
        ('["a.example"]\ndelay = "1"', "without quotes"),
        ('["a.example"]\ndelay = nan', "number of seconds"),
        ('["a.example"]\nlicensed = ["ai"]', "ai-train"),
        ('["a.example"]\nif_unreachable = 1', '"wait" or "allow"'),
        ("delay = 1", "needs a table"),
        ("\n[half", r"not valid TOML.*(line 2|end of document)"),
    ],
)
def test_a_mistake_is_named_with_its_fix(tmp_path, text, fix):
    (file := tmp_path / "sites.toml").write_text(text)
    with pytest.raises(SettingError, match=fix):
        terms_of("https://a.example/", str(file))


def test_json_from_the_command_line():
    assert terms_of("https://a.example/", '{"*": {"delay": 2}}').delay == 2


@pytest.mark.parametrize(
    ("key", "url"),
    [
        ("भारत.test", "http://भारत.test/"),
        ("*.ไทย.test", "http://น้ำ.ไทย.test/"),
        ("[2001:0DB8:0::1]", "http://[2001:db8::1]/"),
        ("2001:db8::1", "http://[2001:db8:0:0:0:0:0:1]:8080/"),
    ],
)
def test_any_spelling_of_a_host_is_a_key(key, url):
    config = Config.from_settings({"ROBOTS_PLUS_SITES": {key: {"delay": 7}}})
    assert config.terms_of(site_of(url)).delay == 7


@pytest.mark.parametrize("how", ["anew", "appended", "appended and edited", "renamed"])
def test_a_file_that_keeps_changing_loses_no_entry(tmp_path, how):
    def entries(count):
        return forbidding(*(f"s{number}" for number in range(count)))

    path, first = tmp_path / "sites.toml", 1 if how == "anew" else 21
    path.write_text(entries(20))
    terms = Config.from_settings({"ROBOTS_PLUS_SITES": str(path)}).sites
    for step in range(10):
        target = path.with_suffix(".new") if how == "renamed" else path
        target.write_text("# edited\n" * ("edited" in how) + entries(first + step))
        target.replace(path)
        terms.reload_if_edited(step / 2)
        assert is_forbidden(terms, "s19")
    assert is_forbidden(terms, "s21") == (how != "anew")


def forbidding(*names):
    return "".join(f'["{name}.test"]\ndisallow = ["/"]\n' for name in names)


def is_forbidden(terms, name):
    return bool(terms.of(site_of(f"http://{name}.test")).disallow)


def test_a_slow_rewrite_that_outgrows_the_file_lifts_no_entry(tmp_path):
    (path := tmp_path / "sites.toml").write_text(forbidding("first", "last"))
    terms = Config.from_settings({"ROBOTS_PLUS_SITES": str(path)}).sites
    for step in range(20):
        path.write_text(forbidding(*(f"s{number}" for number in range(step))))
        terms.reload_if_edited(step / 2)
        assert is_forbidden(terms, "last")
    path.write_text(forbidding("last"))
    terms.reload_if_edited(10)
    terms.reload_if_edited(11)
    assert (is_forbidden(terms, "first"), is_forbidden(terms, "last")) == (False, True)


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_pruned_file_that_keeps_growing_is_taken_up_within_five_seconds(tmp_path, is_renamed):
    (path := tmp_path / "sites.toml").write_text(forbidding(*(f"old{n}" for n in range(99))))
    terms = Config.from_settings({"ROBOTS_PLUS_SITES": str(path)}).sites
    for step in range(10):
        target = path.with_suffix(".new") if is_renamed else path
        target.write_text(forbidding("new", *(f"s{number}" for number in range(step))))
        target.replace(path)
        terms.reload_if_edited(step / 2)
    assert is_forbidden(terms, "new")
    assert is_forbidden(terms, "old0") == (not is_renamed)


@pytest.mark.parametrize("start", ['["www.shop.test"]\n', '["shop.test"]\ndelay = 1\n'])
def test_a_file_that_is_read_within_an_entry_lifts_no_term(tmp_path, start):
    (path := tmp_path / "sites.toml").write_text(forbidding("www.shop"))
    terms = Config.from_settings({"ROBOTS_PLUS_SITES": str(path)}).sites
    for step in range(10):
        path.write_text(start + " " * step)
        terms.reload_if_edited(step / 2)
        assert is_forbidden(terms, "www.shop")


def test_a_waiver_ends_although_the_file_keeps_changing(tmp_path):
    (path := tmp_path / "sites.toml").write_text('["shop.test"]\nallow = ["/no"]\ndelay = 3\n')
    terms = Config.from_settings({"ROBOTS_PLUS_SITES": str(path)}).sites
    for step in range(10):
        path.write_text(forbidding(*(f"s{number}" for number in range(step))))
        terms.reload_if_edited(step / 2)
    assert terms.of(site_of("http://shop.test")).stated() == {"min_delay": 3}
