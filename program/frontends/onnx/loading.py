"""From bytes to a parsed model and its arrays."""

from __future__ import annotations

import math

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import numpy_helper

from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx.external import (
    Content,
    Resolver,
    relative_name,
    require_model_size,
)
from tilewright.program.frontends.onnx.values import Declined, numpy_type
from tilewright.program.ir.dtypes import Array

_LARGEST_SPARSE = 2**26
_EXPORT = "Export the model to ONNX, and name that file."
_AGAIN = "Copy or download it again."
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    b"\x1f\x8b": "compressed with gzip",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
    b"\x80\x02": "a Python pickle",
    b"\x80\x04": "a Python pickle",
    b"<": "a web page or XML",
}


def malformed(cause: str) -> InputError:
    return InputError("malformed_model", cause, "Export the model again.")


def _refuse_pointer(content: Content, subject: str) -> None:
    head = bytes(content[:200]).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if head.startswith(b"version https://git-lfs"):
        cause = f"{subject} is a Git LFS pointer, and not the data that it points to"
        raise InputError("lfs_pointer", cause, "Run `git lfs pull` in its repository.")


def parse(content: bytes) -> onnx.ModelProto:
    if not content:
        raise InputError("empty_source", "the file is empty", _AGAIN)
    _refuse_pointer(content, "the file")
    require_model_size(len(content))
    model = onnx.ModelProto()
    try:
        model.ParseFromString(content)
    except (DecodeError, UnicodeError):
        raise _unreadable(content) from None
    if not (model.HasField("graph") and model.opset_import):  # the opsets are written last
        raise _unreadable(content)
    return model


def _unreadable(content: bytes) -> InputError:
    if content.startswith(b"\x08"):  # the tag of the IR version, which every writer puts first
        cause = f"the model is truncated or damaged: its {len(content):,} bytes are not a whole one"
        return InputError("truncated_model", cause, _AGAIN)
    start = content[:200].lstrip()
    kinds = (f": it is {kind}" for magic, kind in _OTHER_FORMATS.items() if start.startswith(magic))
    return InputError("not_onnx", f"the file is not an ONNX model{next(kinds, '')}", _EXPORT)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _external_fields(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in tensor.external_data}


class Arrays:
    """Reads tensors. The `onnx` package is never given one that names a file."""

    def __init__(self, resolve: Resolver) -> None:
        self._resolve = resolve
        self._files: dict[str, Content] = {}

    def __call__(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._dense(tensor)
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor)
            array = numpy_helper.to_array(tensor)
            # With no elements, an array of objects would pass for one of sizes.
            return array.astype(str) if array.dtype == object and not array.size else array
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, Declined) as error:
            name = tensor.name if isinstance(tensor, onnx.TensorProto) else tensor.values.name
            raise malformed(f"the tensor {name[:200]!r} cannot be read: {error}") from None

    def _dense(self, sparse: onnx.SparseTensorProto) -> Array:
        if math.prod(sparse.dims) > _LARGEST_SPARSE:
            raise ValueError(f"a sparse tensor may have {_LARGEST_SPARSE:,} elements at most")
        values, places = self(sparse.values), self(sparse.indices)
        array = np.zeros(tuple(sparse.dims), values.dtype)
        if places.ndim == 1:
            array.flat[places] = values
        else:
            array[tuple(places.T)] = values
        return array

    def _file(self, name: str) -> Content:
        if name not in self._files:
            if (content := self._resolve(name)) is None:
                cause = f"the model's external data {name[:200]!r} is missing"
                remedy = "Put that file beside the model, or upload it with the model."
                raise InputError("external_data_missing", cause, remedy)
            _refuse_pointer(content, f"the external data {name[:200]!r}")
            self._files[name] = content
        return self._files[name]

    def _external(self, tensor: onnx.TensorProto) -> Array:
        fields, dtype = _external_fields(tensor), numpy_type(tensor.data_type)
        content = memoryview(self._file(name := relative_name(fields.get("location", ""))))
        packed = dtype.itemsize == 1 and dtype.kind not in "biu"
        size = math.prod(tensor.dims) * dtype.itemsize
        start, length = int(fields.get("offset") or 0), int(fields.get("length") or size)
        if min(start, length) < 0:
            raise ValueError("its offset or length is negative")
        if start + length > len(content):
            cause = (
                f"the external data {name[:200]!r} is truncated: it has {len(content):,} bytes, "
                f"and the model reads up to byte {start + length:,}"
            )
            raise InputError("truncated_model", cause, _AGAIN)
        part = content[start : start + length]
        if packed:
            inline = onnx.TensorProto(
                dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(part)
            )
            return numpy_helper.to_array(inline)
        return np.frombuffer(part, dtype).reshape(tuple(tensor.dims))
