"""How values cross between the two sides.

Plain data and NumPy's arrays cross as copies. So do nodes: instances of the classes that the task defines, as in a
linked list. Any other object stays where it is, and the other side gets its number.
"""

import collections
import decimal
import fractions
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def _by_name(*kinds: type) -> dict[str, Any]:
    return {kind.__name__: kind for kind in kinds}


_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS = _by_name(list, tuple, set, frozenset, collections.deque, bytes, bytearray)
_MAPPINGS = _by_name(collections.Counter, collections.OrderedDict, dict)
_NUMBERS = _by_name(complex, fractions.Fraction, decimal.Decimal)


class Encoder:
    """Writes one message as JSON that keeps the types. A subclass loses its methods, and so its `__eq__`.

    Attributes:
      nodes: those met so far. They go into a flat table, so a chain may be long or have a cycle.
    """

    def __init__(self, refer: Callable[[Any], int], is_node: Callable[[Any], bool], nodes: Sequence[Any] = ()) -> None:
        self._refer, self._is_node, self.nodes = refer, is_node, list(nodes)
        self._places = {id(node): place for place, node in enumerate(nodes)}

    def value(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind != "V":
            array = numpy.asarray(value)
            items = self.value(array.ravel().tolist()) if array.dtype.hasobject else array.tobytes().hex()
            return ["numpy", [array.dtype.str, array.shape if isinstance(value, numpy.ndarray) else None, items]]
        if isinstance(value, _SCALARS):
            return value
        for name, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return [name, [self.value(item) for item in value]]
        for name, kind in _MAPPINGS.items():
            if isinstance(value, kind):
                return [name, [[self.value(key), self.value(item)] for key, item in value.items()]]
        for name, kind in _NUMBERS.items():
            if isinstance(value, kind):
                return [name, str(value)]
        if isinstance(value, range):
            return ["range", [value.start, value.stop, value.step]]
        if not self._is_node(value):
            return ["object", self._refer(value)]
        if id(value) not in self._places:
            self._places[id(value)] = len(self.nodes)
            self.nodes.append(value)
        return ["node", self._places[id(value)]]

    def table(self) -> list[Any]:
        """Each node's class and attributes. The list of nodes grows while it is read."""
        return [[type(node).__name__, self.value(vars(node))] for node in self.nodes]


class Decoder:
    """Reads one message. The first rows of `table` overwrite `nodes`, and the others become new ones."""

    def __init__(
        self, find: Callable[[int], Any], classes: Mapping[str, type], table: Sequence[Any], nodes: Sequence[Any] = ()
    ) -> None:
        self._find = find
        self.nodes = [*nodes, *(object.__new__(classes[name]) for name, _ in table[len(nodes) :])]
        for node, (_, written) in reversed(list(zip(self.nodes, table, strict=True))):  # Leaves first, for hashes.
            attributes = self.value(written)
            vars(node).clear()
            vars(node).update(attributes)

    def value(self, data: Any) -> Any:
        if not isinstance(data, list):
            return data
        name, content = data
        if name in _COLLECTIONS:
            return _COLLECTIONS[name](self.value(item) for item in content)
        if name in _MAPPINGS:
            return _MAPPINGS[name]({self.value(key): self.value(item) for key, item in content})
        if name in _NUMBERS:
            return _NUMBERS[name](content)
        if name == "numpy":
            return self._array(*content)
        if name == "node":
            return self.nodes[content]
        return range(*content) if name == "range" else self._find(content)

    def _array(self, dtype: str, shape: list[int] | None, items: Any) -> Any:
        import numpy

        if isinstance(items, str):
            flat = numpy.frombuffer(bytearray.fromhex(items), dtype)  # It refuses to read bytes as pointers.
        else:
            flat = numpy.fromiter(self.value(items), object)
        return flat[0] if shape is None else flat.reshape(shape)


def is_plain_class(kind: Any) -> bool:
    """Whether an instance is no more than its attributes."""
    return type(kind) is type and kind.__new__ is object.__new__ and "__slots__" not in vars(kind)


class Channel:
    """JSON lines on what were standard input and output, which then lead nowhere."""

    def __init__(self) -> None:
        self._incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(nowhere, 0)
        os.dup2(nowhere, 1)

    def send(self, message: Any) -> None:
        self._outgoing.write(json.dumps(message).encode() + b"\n")
        self._outgoing.flush()

    def receive(self) -> Any:
        if line := self._incoming.readline():
            return json.loads(line)
        raise EOFError("the other side has ended")

    def close(self) -> None:
        self._incoming.close()
        self._outgoing.close()
