"""A readable path to an object. It is made of names in the program, and never of its data."""

import ast
import collections
import contextlib
import ctypes
import re
import threading
import types
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from . import containers
from .reflect import (
    class_attributes,
    function_name,
    is_a,
    key_of,
    locals_of,
    module_of,
    namespace_of,
    printable,
    type_name,
)  # fmt: skip
from .walk import Walk

ANY_ITEM = "[*]"
LONGEST_INDEXED = 8
# Built-in classes compute these, but from a plain field.
FRAME_NAMES = ("gi_frame", "cr_frame", "ag_frame")
PLAIN_GETTERS = (
    *("__defaults__", "__kwdefaults__", "__self__", *FRAME_NAMES),
    *("__traceback__", "__context__", "__cause__", "args", "tb_next"),
)
OBJECT_HEAD = object.__basicsize__
TRANSPARENT = (int, float, bytes, tuple, list, dict, types.FunctionType, types.CodeType)
CHAIN = re.compile(r"^(.+?)((?:\.\w+|\[[^\]]*\])+?)\2{2,}.*")


def keys_in(source: str) -> Set[str]:
    """Those that the script spells out in a subscript are names, not data."""
    keys = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Subscript):
            with contextlib.suppress(ValueError, TypeError):
                index = node.slice
                keys.add(ast.literal_eval(vars(index)["value"] if type(index).__name__ == "Index" else index))
    return {key for key in keys if isinstance(key, str) and key.isidentifier()}


def _fields(thing: Any) -> Iterator[Any]:
    for name, descriptor in class_attributes(type(thing)):
        is_plain = type(descriptor) is types.GetSetDescriptorType and name in PLAIN_GETTERS
        if is_plain or type(descriptor) is types.MemberDescriptorType:
            with contextlib.suppress(Exception):
                yield name, descriptor.__get__(thing)


def frame_of(thing: Any) -> Optional[types.FrameType]:
    if type(thing) is types.FrameType:
        return thing
    return next(
        (value for name, value in _fields(thing) if name in FRAME_NAMES and type(value) is types.FrameType),
        None,
    )


class Paths:
    def __init__(self, walk: Walk, known_keys: Set[str]) -> None:
        self._walk, self._known_keys = walk, known_keys
        self._bodies: Optional[Dict[int, bytes]] = None

    def describe(self, trail: List[int]) -> str:
        things = [self._walk.things[node] for node in trail]
        if trail[0] not in self._walk.roots:
            # A generator has a name, where the iterators round it have none.
            start = next((depth for depth, thing in enumerate(things) if frame_of(thing)), 0)
            trail, things = trail[start:], things[start:]
        path = self._start(trail[0])
        for depth in range(1, len(things)):
            is_root = depth == 1 and trail[0] in self._walk.roots
            path += self._step(things[:depth], things[depth], is_root)
        path = path.replace(".__func__", "").replace("].cell_contents", "]")
        # A linked list is named by its head.
        return CHAIN.sub(r"\1", path)

    def _start(self, node: int) -> str:
        if node in self._walk.roots:
            return self._walk.roots[node].name
        thing = self._walk.things[node]
        frame = frame_of(thing)
        if frame:
            return f"{module_of(frame)}.{function_name(frame)}"
        owner = self._native_owner(thing)
        return self.describe(owner) if owner else f"<{type_name(thing)} that only native code refers to>"

    def _native_owner(self, thing: object) -> Optional[List[int]]:
        """The trail to an object that has this one's address in it, but does not tell the collector."""
        snapshot, address = self._walk.snapshot, bytes(ctypes.c_void_p(id(thing)))
        if self._bodies is None:
            self._bodies = dict(self._read_bodies())
        owner = next((node for node, body in self._bodies.items() if address in body), None)
        return None if owner is None else snapshot.trail(owner)

    def _read_bodies(self) -> Iterator[Tuple[int, bytes]]:
        sizes = dict.fromkeys(map(id, TRANSPARENT), 0)
        for node, owner in enumerate(self._walk.things[: self._walk.snapshot.unreached.start]):
            size = sizes.get(id(type(owner)))
            if size is None:
                whole = vars(type)["__basicsize__"].__get__(type(owner))
                size = sizes[id(type(owner))] = 0 if is_a(owner, type) or is_a(owner, str) else whole
            if size > OBJECT_HEAD:
                yield node, ctypes.string_at(id(owner) + OBJECT_HEAD, size - OBJECT_HEAD)

    def _step(self, above: List[Any], child: Any, is_root: bool) -> str:
        parent, owner = above[-1], above[-2] if len(above) > 1 else None
        # A thread-local has a dictionary of dictionaries, one for each thread.
        in_local = [depth for depth, thing in enumerate(above[:-4:-1]) if is_a(thing, threading.local)]
        if is_a(parent, dict):
            if in_local == [1] and is_a(child, dict):
                return ""
            is_namespace = is_root or in_local == [2] or namespace_of(owner) is parent
            return self._key(key_of(parent, child), is_namespace)
        if containers.is_collection(parent) and type(parent) is not containers.CACHE:
            return _index(parent, child, owner)
        if namespace_of(parent) is child or (in_local == [0] and type(child) is dict):
            return ""
        return _attribute(parent, child)

    def _key(self, key: object, is_namespace: bool) -> str:
        if type(key) is not str:
            return ANY_ITEM
        if is_namespace and key.isidentifier():
            return "." + printable(key)
        return f"[{key!r}]" if key in self._known_keys else ANY_ITEM


def _index(parent: Any, child: Any, owner: Any) -> str:
    base: Any = next((base for base in (list, tuple, collections.deque) if is_a(parent, base)), None)
    if base is None or base.__len__(parent) > LONGEST_INDEXED:
        return ANY_ITEM
    index = next((index for index, item in enumerate(list(base.__iter__(parent))) if item is child), None)
    if index is not None and type(owner) is types.FunctionType:
        code = owner.__code__
        if parent is owner.__closure__:
            return f"[{code.co_freevars[index]}]"
        if parent is owner.__defaults__:
            return f"[{code.co_varnames[: code.co_argcount][index - tuple.__len__(parent or ())]}]"
    return ANY_ITEM if index is None else f"[{index}]"


def _attribute(parent: Any, child: Any) -> str:
    frame = frame_of(parent)
    if frame is child:
        return ""
    local = key_of(locals_of(frame), child) if frame else None
    if local:
        return f".<locals>.{printable(local)}"
    name = key_of(namespace_of(parent) or {}, child)
    name = (
        name if type(name) is str else next((name for name, value in _fields(parent) if value is child), None)
    )
    if type_name(parent) == "cell":
        name = "cell_contents"
    return "." + printable(name) if type(name) is str else f".<{type_name(child)}>"
