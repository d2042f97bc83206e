"""The bytes of an executable's file: a header, JSON, arrays, and a checksum."""

import hashlib
import json
import struct
import zlib
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...tiles.errors import Error
from ...tiles.numbers import ELEMENT_TYPES
from .upgrade import upgrade

FORMAT = 2
_MAGIC = b"TILESIM\n"
_HEADER = struct.Struct("<8sIQ")  # the magic, the format, and the length of the JSON
CHECKSUM_BYTES = hashlib.sha256().digest_size
_MOST_ARRAY_BYTES = 2**36


def pack(document: Any, arrays: Sequence[NDArray[Any]]) -> bytes:
    """Tables of tiles and addresses shrink well. Weights do not, and stay as they are."""
    entries, blobs = [], []
    for array in arrays:
        data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).tobytes()
        is_deflated = array.dtype == np.int64
        blobs.append(zlib.compress(data, 1) if is_deflated else data)
        entries.append([array.dtype.name, list(array.shape), len(blobs[-1]), is_deflated])
    text = json.dumps({"arrays": entries, "document": document}, separators=(",", ":")).encode()
    return with_checksum(b"".join([_HEADER.pack(_MAGIC, FORMAT, len(text)), text, *blobs]))


def with_checksum(body: bytes) -> bytes:
    return body + hashlib.sha256(body).digest()


def unpack(data: bytes) -> tuple[Any, list[NDArray[Any]]]:
    """The document is in the newest format, whichever the file has."""
    if not data.startswith(_MAGIC) or len(data) < _HEADER.size + CHECKSUM_BYTES:
        raise Error("it is not a tilesim executable, or only the start of one")
    _, version, length = _HEADER.unpack_from(data)
    if not 1 <= version <= FORMAT:
        raise Error(f"it has format {version}, and this version of tilesim reads formats 1 to {FORMAT}")
    body = memoryview(data)[:-CHECKSUM_BYTES]
    if hashlib.sha256(body).digest() != data[-CHECKSUM_BYTES:]:
        raise Error("it is cut short or damaged: the checksum is wrong")
    start = _HEADER.size + length
    content, arrays = json.loads(bytes(body[_HEADER.size : start])), []
    for name, shape, size, is_deflated in content["arrays"]:
        dtype = ELEMENT_TYPES[name].storage.newbyteorder("<")
        expected = prod(shape) * dtype.itemsize
        if not 0 <= expected <= _MOST_ARRAY_BYTES or min(shape, default=0) < 0 or size < 0:
            raise ValueError(f"an array has the shape {shape}")
        blob = body[start : start + size]
        values = zlib.decompressobj().decompress(blob, expected + 1) if is_deflated else blob
        arrays.append(np.frombuffer(values, dtype).reshape(shape).astype(ELEMENT_TYPES[name].storage))
        start += size
    return upgrade(content["document"], version), arrays
