"""A turn that is held in a store. pacing/leases.py has what that does to the stored document."""

from functools import partial
from typing import Any
from uuid import uuid4

from .interfaces import Clock, Document, Store, StoreCalls
from .pacing import leases
from .pacing.leases import TimeLeft


class Lease:
    """One claim on a shared turn, renewed for as long as it is held. `owner` names the process."""

    def __init__(self, store: StoreCalls, clock: Clock, owner: str, key: str, subject: str) -> None:
        self.reached_store = self.has_met_others = False
        self._store, self._clock, self._owner = store, clock, owner
        self._subject, self._key, self._token = subject, key, owner + uuid4().hex[:20]
        self._renewal: Any = None
        self._may_hold = False
        self._held_since = self._times()

    @property
    def may_have_lapsed(self) -> bool:
        """Whether the lease is too old to rely on.

        The date counts too, since the core's clock stands still while a machine sleeps.
        """
        ages = (now - then for now, then in zip(self._times(), self._held_since, strict=True))
        return self.reached_store and max(ages) > leases.SURELY_HELD

    async def take(
        self, delay: float, max_delay: float, is_agreed: bool = False
    ) -> TimeLeft | None:
        """Take the turn, or say how long it is another's. A store that is away says nothing."""

        def take(turn: Document, now: float) -> TimeLeft | None:
            are_ours = (token.startswith(self._owner) for token in leases.tokens(turn))
            self.has_met_others |= not all(are_ours)
            if is_agreed:
                turn.pop("longer", None)
                leases.shorten(turn, delay)
            return leases.take(turn, now, token=self._token, delay=delay, max_delay=max_delay)

        self._held_since = self._times()
        self._may_hold = True  # If this call is cancelled, the store gives the turn all the same.
        # A granted turn is None, and so is the answer of a store that is away, so wrap the result.
        answer = await self._store.ask(self._subject, lambda store: [store.update(self._key, take)])
        taken = answer[0] if answer else None
        self.reached_store, self._may_hold = answer is not None, taken is None
        if taken is None and not self._renewal:
            self._renewal = self._clock.call_later(leases.RENEWAL, partial(self._renew, delay))
        return taken

    def release(self, delay: float) -> None:
        if renewal := self._renewal:
            self._renewal = None
            renewal.cancel()
        if self._may_hold:
            self._may_hold = False
            release = partial(leases.release, token=self._token, delay=delay)
            self._store.tell(self._subject, lambda store: store.update(self._key, release))

    def _renew(self, delay: float) -> None:
        if self._renewal:
            self._renewal = self._clock.call_later(leases.RENEWAL, partial(self._renew, delay))
            asked_at, renew = self._times(), partial(leases.renew, token=self._token, delay=delay)

            def renew_and_note(store: Store) -> None:
                if store.update(self._key, renew):
                    self._held_since = asked_at

            self._store.tell(self._subject, renew_and_note)

    def _times(self) -> tuple[float, float]:
        return self._clock.now(), self._clock.date()
