"""One trial on a card at a time, across all the runs that share a cache."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

from leakmatrix.environments.cache import Cache
from leakmatrix.execution.gpu.cards import Card


@contextlib.contextmanager
def lease(cards: Sequence[Card], cache: Cache, stop: threading.Event) -> Iterator[Card]:
    """The first of the cards to be free."""
    by_uuid = {card.uuid: card for card in cards}
    with cache.hold_one("gpus", list(by_uuid), stop) as uuid:
        yield by_uuid[uuid]
