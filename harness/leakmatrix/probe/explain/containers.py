"""The built-in containers, through their base classes, whatever a subclass overrides."""

import collections
import functools
import gc
import io
import itertools
from array import array
from typing import Any, Callable, List, Optional

from .reflect import is_a, namespace_of, type_name

CACHE: Any = type(functools.lru_cache()(bool))
# An OrderedDict has a second table, which only its own `clear` lets go of.
EMPTIED = (collections.OrderedDict, dict, list, set, collections.deque, bytearray)
SIZED = (*EMPTIED, tuple, frozenset, array)
KEYS_LOOKED_AT = 100


def _base_among(thing: object, candidates: Any) -> Any:
    return next((base for base in candidates if is_a(thing, base)), None)


def is_collection(thing: object) -> bool:
    return type(thing) is CACHE or _base_among(thing, SIZED) is not None


def table_of(thing: Any) -> Any:
    if type(thing) is not CACHE:
        return thing
    own = namespace_of(thing)
    return next(
        (part for part in gc.get_referents(thing)[::-1] if type(part) is dict and part is not own), None
    )


def length_reader(thing: object) -> Optional[Callable[[], int]]:
    thing = table_of(thing)
    if is_a(thing, io.StringIO):
        return functools.partial(io.StringIO.tell, thing)
    base = _base_among(thing, SIZED)
    return functools.partial(base.__len__, thing) if base else None


def length_of(thing: object) -> Optional[int]:
    read = length_reader(thing)
    return read() if read else None


def cap_of(thing: Any, owner: object) -> Optional[int]:
    cap = None
    if type(thing) is CACHE:
        cap = CACHE.cache_info(thing).maxsize
    elif is_a(thing, collections.deque):
        cap = vars(collections.deque)["maxlen"].__get__(thing)
    if cap is None and type_name(owner) in ("queue.Queue", "queue.LifoQueue", "queue.PriorityQueue"):
        cap = (namespace_of(owner) or {}).get("maxsize")
    return cap if type(cap) is int and cap > 0 else None


def key_type_of(thing: object) -> Optional[str]:
    thing = table_of(thing)
    base = _base_among(thing, (dict, set, frozenset))
    if base is None:
        return None
    newest = list(itertools.islice(base.__iter__(thing), max(0, base.__len__(thing) - KEYS_LOOKED_AT), None))
    return " or ".join(name for name, _ in collections.Counter(map(type_name, newest)).most_common(2)) or None


def items_after(thing: Any, length: int) -> List[Any]:
    """Keys and values. A set has no order, so any items stand for its newest."""
    thing = table_of(thing)
    base = _base_among(thing, (dict, list, set, collections.deque))
    views = [] if base is None else [base.__iter__(thing), *([dict.values(thing)] if base is dict else [])]
    return [item for view in views for item in itertools.islice(view, length, None)]


def empty(thing: Any) -> bool:
    """Whether it could be."""
    if type(thing) is CACHE:
        CACHE.cache_clear(thing)
        return True
    base = _base_among(thing, EMPTIED)
    if base:
        base.clear(thing)
    return base is not None
