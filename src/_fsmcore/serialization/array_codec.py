"""Encoding of bytes and NumPy arrays. NumPy is used only if the application has imported it."""

import sys
from binascii import a2b_base64, b2a_base64
from math import prod
from typing import Any

from _fsmcore.errors import SnapshotError


def encode_base64(data: bytes) -> str:
    """Return `data` as base64 text, without a trailing newline."""
    return b2a_base64(data, newline=False).decode("ascii")


def decode_base64(text: str) -> bytes:
    """Return the bytes that the base64 `text` encodes. Invalid characters raise an error."""
    return a2b_base64(text, strict_mode=True)


def _get_numpy() -> Any:
    if "numpy" not in sys.modules:
        raise SnapshotError("the save contains a NumPy array, but numpy is not loaded. Import numpy first.")
    return sys.modules["numpy"]


def _describe_dtype(dtype: Any) -> object:
    return _get_numpy().lib.format.dtype_to_descr(dtype)


def decompose_array(value: Any) -> tuple[object, list[int], bytes]:
    """Return the `create_array` arguments for an array or scalar, with the dtype as plain values."""
    array = _get_numpy().asarray(value)
    return _describe_dtype(array.dtype), list(array.shape), array.tobytes()


def create_array(description: object, shape: list[int], data: bytes) -> Any:
    """Return a new array that owns its memory. `shape` must match `len(data)`, which bounds its size."""
    dtype = _get_numpy().lib.format.descr_to_dtype(description)
    if dtype.hasobject or dtype.subdtype:
        raise SnapshotError(f"a saved array cannot have the dtype {dtype}")
    if len(shape) > 64 or prod(shape) * dtype.itemsize != len(data) or prod(shape) > len(data) + 1:
        raise SnapshotError(f"an array's data length of {len(data)} bytes does not match its shape and dtype")
    return _get_numpy().ndarray(shape, dtype, data).copy()


def canonicalize_array(array: Any) -> tuple[str, Any]:
    """Return a string with the dtype and shape of `array`, and its contents as platform-independent bytes."""
    numpy = _get_numpy()
    if array.dtype.str[0] == "<" and array.ndim == 1 and array.flags.c_contiguous:
        return f"{array.dtype.str}{array.shape}", _get_canonical_bytes(array)
    flat = numpy.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    return f"{_describe_dtype(flat.dtype)}{array.shape}", _get_canonical_bytes(flat)


def _get_canonical_bytes(flat: Any) -> Any:
    numpy = _get_numpy()
    if flat.dtype.names:  # Joining the fields one by one omits the padding between them.
        return b"".join([bytes(canonicalize_array(flat[name])[1]) for name in flat.dtype.names])
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    if flat.dtype.kind == "f" and flat.dtype.itemsize > 8:  # A long double contains padding bytes.
        flat = flat.astype("<f8")
    if flat.dtype.kind == "f" and flat.size and numpy.isnan(flat.min()):
        # The bit pattern of a NaN depends on the processor.
        flat = numpy.where(numpy.isnan(flat), flat.dtype.type("nan"), flat)
    return flat.view("u1") if flat.size and flat.itemsize else b""
