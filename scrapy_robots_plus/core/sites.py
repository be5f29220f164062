"""The origins and hosts of one crawl or client. Rules go by origin, and turns by host."""

from weakref import WeakKeyDictionary, WeakValueDictionary

from ..settings import Config
from ..urls import Site
from .host import Host
from .interfaces import Limits, Policy
from .memory import Memory
from .network import Network
from .origin import Origin
from .pacing.answers import Wake


class Sites:
    def __init__(
        self, config: Config, wake: Wake, policy: Policy | None = None, limits: Limits | None = None
    ) -> None:
        self.config, self._wake, self._policy, self.limits = config, wake, policy, limits
        self.network, self.memory = Network(), Memory(config.cache_size)
        self.origins: WeakValueDictionary[Site, Origin] = WeakValueDictionary()
        self.hosts: WeakValueDictionary[str, Host] = WeakValueDictionary()
        self.suspended: WeakKeyDictionary[Host, None] = WeakKeyDictionary()
        # The lookups that are under way, and when they began.
        self.lookups: dict[Origin, float] = {}

    def origin(self, site: Site) -> Origin:
        if origin := self.origins.get(site):
            self.memory.note_use(origin)
            return origin
        host, plugged = self._host(self.config.pace_name(site), site), (self._policy, self.limits)
        origin = Origin(site, host, self.config, *plugged, self.network, self.memory)
        return self.origins.setdefault(site, origin)

    def _host(self, name: str, site: Site) -> Host:
        if (host := self.hosts.get(name)) is None:
            parts = self.config, self._wake, self.network, self.memory, self.suspended
            host = self.hosts[name] = Host(name, site, *parts)
        return host

    def host_of(self, site: Site) -> Host | None:
        """A site's host, if anything is known of it."""
        origin = self.origins.get(site)
        return origin.host if origin else self.hosts.get(self.config.pace_name(site))

    def place_at(self, origin: Origin, address: str) -> None:
        origin.move_to(self._host(address, origin.site))

    def lookup_began(self, origin: Origin, now: float) -> None:
        self.lookups[origin] = now
        origin.lookup_began(now)

    def lookup_ended(self, origin: Origin) -> None:
        del self.lookups[origin]
        origin.lookup_ended()

    def terms_changed(self, now: float) -> list[Origin]:
        """Apply edited terms, and return the origins whose delay has changed."""
        return [origin for origin in list(self.origins.values()) if origin.follow_terms(now)]

    def forget(self, host: Host, date: float) -> None:
        """The user has cleared all that was learned of a host, and its files of rules."""
        host.forget(date)
        for origin in [one for one in self.origins.values() if one.host is host]:
            origin.forget()
