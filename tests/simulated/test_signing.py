"""Every request is signed as it leaves, and nothing keeps a signature."""

import json

import pytest

from scrapy_robots_plus.cli import main
from scrapy_robots_plus.settings import SettingError

from ..lab import Answer, page, redirect
from ..lab.answers import RULES, paced
from ..lab.signatures import assert_signed, parameters_if_sound, signing


@pytest.mark.parametrize("form", ["string", "dictionary"])
def test_each_hop_and_retry_is_signed_after_its_wait(either_sim, form):
    sim, other = either_sim, either_sim.site(paced(100))
    site = sim.site(
        paced(100), {"/go": redirect(other.url()), "/bad": [Answer(status=500), page()]}
    )
    bypass = {"url": other.url("/private"), "meta": {"dont_obey_robotstxt": True}}
    kept = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(sim.folder / "cache")}
    kept |= {"HTTPCACHE_IGNORE_HTTP_CODES": [500], "ROBOTS_PLUS_REPORT": sim.folder / "t.jsonl"}
    crawl = sim.crawl(
        [site.url("/go"), site.url("/bad"), bypass], **signing(sim.folder, form), **kept
    )
    assert len(crawl.pages) == 3
    assert_signed(sim.folder, site, form)
    assert_signed(sim.folder, other, form)
    assert not [f for f in sim.folder.rglob("*") if f.is_file() and b"sig1" in f.read_bytes()]


def test_the_users_own_signature_is_left_alone(sim):
    site = sim.site(RULES)
    sim.crawl([{"url": site.url(), "headers": {"Signature": "mine"}}], **signing(sim.folder))
    assert site.visits[0].headers["signature"] == "mine"
    assert "signature-input" not in site.visits[0].headers


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("SIGNING_KEY", None, "needs ROBOTS_PLUS_SIGNING_KEY too"),
        ("SIGNATURE_AGENT", "http://bot.example", "an https URL"),
        ("SIGNING_KEY", "missing.pem", "robots-plus keygen"),
        ("SIGNING_KEY", __file__, "no Ed25519 key"),
        ("SIGNING_KEY", "-----BEGIN s3cret", "not the key itself"),
    ],
)
def test_a_mistake_stops_the_crawl_at_start(sim, name, value, fix):
    with pytest.raises(SettingError, match=fix) as raised:
        sim.start(**signing(sim.folder) | {f"ROBOTS_PLUS_{name}": value})
    assert "s3cret" not in str(raised.value)


def test_the_directory_is_signed_and_verifies_a_trail(sim, capsys):
    settings, trail, keys = signing(sim.folder), sim.folder / "t.jsonl", sim.folder / "keys.json"
    assert main(["directory", str(sim.folder / "key.pem"), "https://bot.example", "--json"]) == 0
    served = json.loads(capsys.readouterr().out)
    headers = {name.lower(): value for name, value in served["headers"].items()}
    covered = '("@authority";req "content-digest")'
    assert parameters_if_sound(sim.folder, headers, "bot.example").startswith(covered)
    assert '"d"' not in served["body"]
    keys.write_text(served["body"])
    sim.crawl([sim.site(RULES).url()], ROBOTS_PLUS_REPORT=trail, **settings)
    assert main(["verify", str(trail), "--key", str(keys)]) == 0


def test_a_price_is_covered(sim):
    site = sim.site(RULES)
    sim.crawl(
        [{"url": site.url(), "headers": {"Crawler-Max-Price": "USD 0.01"}}], **signing(sim.folder)
    )
    stated = parameters_if_sound(sim.folder, site.visits[0].headers, f"{site.host}:18080")
    assert stated.startswith('("@authority" "signature-agent" "crawler-max-price")')


def test_a_key_alone_signs_only_the_trail(sim):
    site, key, trail = sim.site(RULES), sim.folder / "key.pem", sim.folder / "trail.jsonl"
    signing(sim.folder)
    sim.crawl([site.url()], ROBOTS_PLUS_SIGNING_KEY=key, ROBOTS_PLUS_REPORT=trail)
    assert not any("signature" in one.headers for one in site.log)
    assert main(["verify", str(trail), "--key", str(key)]) == 0
