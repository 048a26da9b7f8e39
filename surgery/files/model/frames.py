"""Walks protobuf frames to find the large tensor payloads of a model without reading them."""

import itertools
from collections.abc import Callable, Iterator, Sized
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

LARGE = 1024
"""Bytes from which a tensor's data is kept out of protobuf messages."""

FLOAT_DATA, RAW_DATA, DOUBLE_DATA = 4, 9, 10

_VARINT, _DELIMITED, _GROUP_START, _GROUP_END = 0, 2, 3, 4
_FIXED_WIDTHS = {1: 8, 5: 4, _GROUP_START: 0, _GROUP_END: 0}
_SHORT, _LONG = 5, 10  # the most bytes of a tag or a length, and of a value
_DATA_FIELDS = {FLOAT_DATA, 5, 6, 7, RAW_DATA, DOUBLE_DATA, 11}
_TENSOR = 5  # of an attribute
_GRAPH, _MOST_BEFORE_GRAPH = 7, 256
_MODEL_OPENINGS = {bytes([tag]) for tag in b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72"}  # the tags of a model's fields
_MAX_DEPTH = 100  # protobuf's own limit

# For each message, the numbers of the fields through which it can hold a weight.
_CHILDREN = {
    "model": {_GRAPH: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {_TENSOR: "tensor", 6: "graph", 11: "graph"},
}


class CutOffError(DecodeError):
    """A field runs past the end of the file."""


class Payload(NamedTuple):
    """Where one tensor's data lies, and the tensor's other fields, still encoded."""

    field: int
    offset: int
    length: int
    before: bytes
    after: bytes


class _Frame(NamedTuple):
    field: int
    start: int
    body: int
    end: int


Replace = Callable[[Payload], list[Sized] | None]


def header(field: int, length: int) -> bytes:
    """The bytes that open a length-delimited field."""
    return _encode_varint(field << 3 | _DELIMITED) + _encode_varint(length)


def replace_payloads(file: BinaryIO, size: int, replace: Replace) -> list[Sized]:
    """The pieces of an encoded model, with each large tensor swapped for what `replace` gives, if not None."""
    return _Walker(file, size, replace).message("model", 0, size, depth=0)


def has_graph(file: BinaryIO, size: int) -> bool:
    """Whether a file begins as a model does. It looks at a few fields only, as the file may be anything."""
    file.seek(0)
    if file.read(1) not in _MODEL_OPENINGS:
        return False
    try:
        fields = itertools.islice(_Walker(file, size, lambda _: None)._frames(0, size), _MOST_BEFORE_GRAPH)
        return any(frame.field == _GRAPH and frame.end > frame.body for frame in fields)
    except DecodeError:
        return False


class _Walker:
    def __init__(self, file: BinaryIO, size: int, replace: Replace) -> None:
        self._file = file
        self._size = size
        self._replace = replace

    def message(self, kind: str, start: int, end: int, depth: int) -> list[Sized]:
        if depth > _MAX_DEPTH:
            raise DecodeError("messages are nested too deeply")
        if kind == "attribute" and sum(frame.field == _TENSOR for frame in self._frames(start, end)) > 1:
            return [self._read(start, end)]  # Protobuf merges them, so one cannot be judged alone.
        if kind == "tensor":
            return self._tensor(start, end) or [self._read(start, end)]
        pieces: list[Sized] = []
        copied = start
        for frame in self._frames(start, end, LARGE):
            if child := _CHILDREN[kind].get(frame.field):
                inner = self.message(child, frame.body, frame.end, depth + 1)
                pieces += [self._read(copied, frame.start), header(frame.field, sum(map(len, inner))), *inner]
                copied = frame.end
        return [*pieces, self._read(copied, end)]

    def _tensor(self, start: int, end: int) -> list[Sized] | None:
        data = None
        for frame in self._frames(start, end):
            if frame.field in _DATA_FIELDS:
                if data is not None:  # Data in several runs is no single byte range.
                    return None
                data = frame
        if data is None or data.end - data.body < LARGE:
            return None
        before, after = self._read(start, data.start), self._read(data.end, end)
        return self._replace(Payload(data.field, data.body, data.end - data.body, before, after))

    def _frames(self, position: int, end: int, least: int = 0) -> Iterator[_Frame]:
        """Those of `least` bytes or more. Groups are passed over: ONNX has none, so they are unknown fields."""
        groups = 0
        while position < end:
            self._file.seek(position)
            head = self._file.read(_SHORT + _LONG)
            tag, used = _varint(head, 0, _SHORT)
            field, wire_type = divmod(tag, 8)
            length, used = _body_length(wire_type, head, used)
            body = position + used
            if body + length > end:
                raise CutOffError if end == self._size else DecodeError("a field overruns its message")
            groups += (wire_type == _GROUP_START) - (wire_type == _GROUP_END)
            if not groups and length >= least:
                yield _Frame(field, position, body, body + length)
            position = body + length

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


def _body_length(wire_type: int, head: bytes, at: int) -> tuple[int, int]:
    """Also where in `head` the body begins."""
    if wire_type == _DELIMITED:
        return _varint(head, at, _SHORT)
    if wire_type == _VARINT:
        return 0, _varint(head, at, _LONG)[1]
    if wire_type not in _FIXED_WIDTHS:
        raise DecodeError("unknown wire type")
    return _FIXED_WIDTHS[wire_type], at


def _varint(head: bytes, at: int, most_bytes: int) -> tuple[int, int]:
    """The number, and where it ends."""
    if at < len(head) and head[at] < 0x80:  # as nearly every tag and length is
        return head[at], at + 1
    number = count = 0
    for byte in head[at : at + most_bytes]:
        number |= (byte & 0x7F) << 7 * count
        count += 1
        if byte < 0x80:
            return number, at + count
    raise CutOffError if count < most_bytes else DecodeError("a number is too long")


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
