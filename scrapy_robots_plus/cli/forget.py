"""robots-plus forget"""

from argparse import Namespace

from ..core.interfaces import Store
from ..core.pacing import host_documents
from ..features.budgets import spending
from ..robotstxt.text import printable
from ..urls import Site, registered_domain, site_of, without_www
from .named_stores import document_of, stores_named
from .sources import typed_site
from .terminal import print_json


def run(options: Namespace) -> int:
    site = typed_site(options.site)
    with stores_named(options.store) as stores:
        host = without_www(site.host)
        budgeted = [one for one in stores if spending.reset(one, host)]
        names = [store.name for store in stores if _forget(site, store) or store in budgeted]
    shown = site.origin.partition("://")[2]
    if options.json:
        print_json({"site": shown, "stores": names})
        return 0
    if names:
        print(f"Forgot what was learned of {printable(shown)} in {' and '.join(names)}")
    else:
        print(
            f"No pause or file of {printable(shown)} was stored. `robots-plus status` lists sites."
        )
    if options.store is None:
        print("If your crawl uses Redis or names a store, add its URL to this command.")
    if budgeted:
        print("Its budget counts from 0 again.")
    elif stores:
        print("Its budget counts from 0 again, if it has one outside a job or a fleet.")
    return 0


def _forget(site: Site, store: Store) -> bool:
    """Whether the store knew anything. Running crawls are told either way."""
    host = without_www(site.host)
    # Under ROBOTS_PLUS_PACE_BY = "address", a host's pause is kept under its address.
    names = {host, document_of(store, f"address:{host}").get("address", host)}
    keys = {f"host:{name}" for name in names}
    stored, names_its_port = store.documents("host:"), site.origin.endswith(f":{site.port}")
    # Under ROBOTS_PLUS_PACE_BY = "domain", a host's pause is kept under its domain.
    domain = f"host:{registered_domain(host)}"
    if document_of(store, domain).get("is_domain"):
        keys.add(domain)
    for key in stored:
        name, _, port = key.removeprefix("host:").partition(" ")
        if name in names and (not names_its_port or port == str(site.port)):
            keys.add(key)

    def is_its_file(url: str) -> bool:
        return (other := site_of(url)) is not None and without_www(other.host) == host

    files = store.delete_files(is_its_file)
    for key in keys:
        store.update(key, host_documents.forget)
        store.add_notice(key.removeprefix("host:").partition(" ")[0])
    return bool(files) or not keys.isdisjoint(stored)
