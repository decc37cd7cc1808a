"""What the bench allows: a share of each group's counts, and a quota of its markers."""

from typing import NamedTuple

import numpy as np

from ..._types import Bools, Floats

#: A preferred gene wins unless another would gain this many times as much.
PREFERENCE = 1.5


class Limits(NamedTuple):
    """Tables are groups × the genes of a pool."""

    shares: Floats  # of each group's counts; no rows if they have no limit
    room: Floats  # per row of `shares`: how much the genes of the pool may hold
    markers: Bools
    quotas: Floats  # per group: how many of its markers they must hold
    preferred: Bools  # per gene

    @property
    def may_reorder(self) -> bool:
        """Whether a gene may be taken before a better one."""
        return bool(len(self.shares) or self.quotas.any())

    def values(self, gains: Floats, chosen: Bools, free: Bools, n_slots: int) -> Floats:
        """What each gene is worth as the next of `n_slots`, or `-inf` if it may not be taken."""
        values = np.where(self.preferred, PREFERENCE * gains, gains)
        if len(self.shares) and free.any():
            usage = self._usage(chosen, free, n_slots)
            free = free & (usage <= 1)
            # As in a knapsack: the gain for the part that it takes of the slots and of the room.
            values = values / (1 + (n_slots > 1) * n_slots * usage.clip(max=1))
        # Markers come first, while there is room for them.
        lacking = self.lacking(chosen)
        covered = self.markers[lacking > 0].sum(axis=0) * free
        if covered.any():
            free = covered >= (covered.max() if lacking.sum() > n_slots else 1)
        return np.where(free, values, -np.inf)

    def lacking(self, chosen: Bools) -> Floats:
        """The markers that each group is still owed."""
        return (self.quotas - self.markers[:, chosen].sum(axis=1)).clip(0)

    def _usage(self, chosen: Bools, free: Bools, n_slots: int) -> Floats:
        """The most that each gene takes of any group's room, less what the later slots need."""
        room = self.room - self.shares @ chosen
        cheapest = np.argsort(np.where(free, self.shares.max(axis=0), np.inf))[:n_slots]
        room -= self.shares[:, cheapest[:-1]].sum(axis=1)
        usage = (self.shares / room.clip(1e-300)[:, None]).max(axis=0)
        # Room was kept for these, so they fit if the last of them does.
        usage[cheapest] = usage[cheapest].clip(max=usage[cheapest[-1]])
        return usage
