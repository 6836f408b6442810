"""An inspection's findings, held against the growth that was measured."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from leakmatrix.analysis import thresholds
from leakmatrix.analysis.statements import TOLERANCE, Statement, find_statements
from leakmatrix.analysis.window import Window
from leakmatrix.store.inspection import HolderGain, Inspection, TypeGain

SMALLEST_SHARE = 0.05
SMALLEST_TYPE_SHARE = 0.025
MOST_HOLDERS, MOST_TYPES = 5, 6
# A capped holder accounts for the growth from here on.
MOSTLY = 0.75
# Below this share of the measured rate, the inspected process did something else.
RECURS = 0.3
# A variable can seem to gain this many steps' growth by naming items that a container holds.
BORROWED_STEPS = 3

Remainder = Literal["native", "children", "fragmentation", "gpu", "count", "unknown"]


class Holder(Struct, frozen=True):
    found: HolderGain
    # In a step: host and GPU bytes together, or threads or descriptors.
    rate: float
    gpu_rate: float
    items_rate: float | None
    share: float

    @property
    def is_shared(self) -> bool:
        """Emptying it alone would free little."""
        found = self.found
        freed = (found.freed_bytes or 0) + (found.freed_gpu_bytes or 0)
        return (
            found.freed_bytes is not None and freed + thresholds.SMALLEST_LIVE_GROWTH < found.seen_bytes / 4
        )

    @property
    def is_filling(self) -> bool:
        return bool(self.found.cap and self.items_rate)

    @property
    def size_when_full(self) -> float | None:
        return self.found.cap * self.rate / self.items_rate if self.found.cap and self.items_rate else None


class Explanation(Struct, frozen=True, dict=True):
    window: Window
    inspection: Inspection
    # Whether fragmentation is part of the measured rate.
    has_fragmentation: bool

    @property
    def steps(self) -> float:
        return self.inspection.last - self.inspection.first

    def _credits(self) -> Iterator[tuple[HolderGain, float]]:
        """What two holders share is freed only with the second, and must count once."""
        freed = credited = 0.0
        for found in self.inspection.holders:
            if self.window.counts:
                yield found, found.freed_count or 0
                continue
            freed += (found.freed_bytes or 0) + (found.freed_gpu_bytes or 0)
            has_more = freed - credited > found.seen_bytes + thresholds.SMALLEST_LIVE_GROWTH
            credit = freed - credited if has_more else found.seen_bytes
            credited += credit
            freed = min(freed, credited)
            if not self._may_be_chance(found, credit):
                yield found, credit

    def _may_be_chance(self, found: HolderGain, credit: float) -> bool:
        """A batch that happens to be larger the second time is no leak."""
        is_minor = credit < self.window.rate * self.steps / 2
        borrowed = BORROWED_STEPS * self.window.rate if found.is_replaced and is_minor else 0
        return (found.is_replaced or is_minor) and credit <= max(self.window.noise, borrowed)

    @cached_property
    def _total(self) -> float:
        """Lumps can make the inspected stretch gain more than the measured rate does."""
        return max(
            self.window.rate * self.steps, self.inspection.gained, sum(size for _, size in self._credits())
        )

    @cached_property
    def holders(self) -> list[Holder]:
        # What fragments the heap is the cause of that growth, however small it is itself.
        basis = (
            max(self.window.live_rate * self.steps, self.inspection.gained)
            if self.has_fragmentation
            else self._total
        )
        return [
            Holder(
                found,
                rate=size / self.steps,
                gpu_rate=min(size, max(found.gpu_bytes, found.freed_gpu_bytes or 0)) / self.steps,
                items_rate=found.new_items / self.steps if found.new_items and found.new_items > 0 else None,
                share=size / self._total,
            )
            for found, size in sorted(self._credits(), key=lambda credit: -credit[1])[:MOST_HOLDERS]
            if size > SMALLEST_SHARE * basis
        ]

    @property
    def held_share(self) -> float:
        return sum(holder.share for holder in self.holders)

    @property
    def types(self) -> list[TypeGain]:
        found = [entry for entry in self.inspection.types if entry.size >= SMALLEST_TYPE_SHARE * self._total]
        return [] if self.window.counts else found[:MOST_TYPES]

    @cached_property
    def unreferenced_share(self) -> float:
        """What native code holds for a holder is out of sight too, but is already that holder's."""
        lost = sum(entry.size for entry in self.inspection.unreferenced) / self._total
        share = 0 if self.window.counts else min(lost, 1 - self.held_share)
        return share if share >= SMALLEST_SHARE else 0

    @property
    def unreferenced(self) -> list[TypeGain]:
        entries = self.inspection.unreferenced if self.unreferenced_share else []
        return [entry for entry in entries if entry.size >= SMALLEST_TYPE_SHARE * self._total][:MOST_TYPES]

    @property
    def scattered_share(self) -> float:
        """Python objects that grow, but in no one place."""
        seen = 0 if self.window.counts else sum(entry.size for entry in self.inspection.types) / self._total
        share = min(seen, 1) - self.held_share - self.unreferenced_share
        return share if share >= SMALLEST_SHARE else 0

    @property
    def remaining_share(self) -> float:
        return max(0, 1 - self.held_share - self.unreferenced_share - self.scattered_share)

    @property
    def has_recurred(self) -> bool:
        own_rate = (
            self.window.live_rate if self.has_fragmentation else self.window.rate - self.window.children_rate
        )
        return bool(self.holders) or self.inspection.gained >= RECURS * own_rate * self.steps

    @property
    def remainder(self) -> Remainder:
        if self.window.children_rate > self.remaining_share * self.window.rate / 2 and not self.window.counts:
            return "children"
        if not (self.inspection.is_whole and self.inspection.is_finished and self.has_recurred):
            return "unknown"
        if self.window.counts:
            return "count"
        return (
            "fragmentation" if self.has_fragmentation else "gpu" if self.window.gauge == "gpu" else "native"
        )

    @cached_property
    def statements(self) -> list[Statement]:
        """With their shares of the growth, if the traced steps grew much as the others did."""
        traced = sum(entry.gain for entry in self.inspection.statements)
        is_alike = RECURS * self.inspection.gained < traced * self.steps < self._total / RECURS**2
        if not is_alike or traced <= 0 or self.remainder == "children":
            return []
        shares = [replace(entry, gain=entry.gain / traced) for entry in self.inspection.statements]
        found = find_statements(shares)
        # More than the whole means that they gain what some later statement frees.
        return found if sum(statement.gain for statement in found) < 1 + 2 * TOLERANCE else []

    @property
    def capped(self) -> list[Holder]:
        """The holders that are still filling, if they account for the growth."""
        filling = [holder for holder in self.holders if holder.is_filling]
        return filling if sum(holder.share for holder in filling) >= MOSTLY else []

    def full_at(self, holder: Holder) -> float:
        room = (holder.found.cap or 0) - (holder.found.length or 0)
        return self.inspection.last + room / (holder.items_rate or 1)
