"""The four kinds of model that callers pass: how each is copied in, and given back."""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias, Union

import onnx
import onnx_ir as ir

from ...errors import ModelError
from ..tensors import describe
from . import protos, shims
from .decode import decode
from .encode import encode
from .sources import Sources

if TYPE_CHECKING:
    import onnx_graphsurgeon

ModelLike: TypeAlias = Union[str, os.PathLike[str], onnx.ModelProto, ir.Model, "onnx_graphsurgeon.Graph"]


class Kind(NamedTuple):
    read: Callable[[Any, Sources], ir.Model]
    export: Callable[[ir.Model], Any]


def kind_of(source: ModelLike) -> Kind:
    if isinstance(source, str | os.PathLike):
        return Kind(_read_path, encode)
    if isinstance(source, onnx.ModelProto):
        return Kind(lambda proto, _: _read_proto(copy.deepcopy(proto)), encode)
    if isinstance(source, ir.Model):
        return Kind(copy_ir, _export_ir)
    if any(base.__module__ == "onnx_graphsurgeon.ir.graph" for base in type(source).__mro__):
        return Kind(_read_graphsurgeon, _export_graphsurgeon)
    raise ModelError(
        "a model is a path, an onnx.ModelProto, an onnx_ir.Model or an onnx_graphsurgeon.Graph, "
        f"not {type(source).__name__}"
    )


def _read_path(source: str | os.PathLike[str], sources: Sources) -> ir.Model:
    path = Path(source)
    proto = sources.read(path)
    try:
        return decode(proto, lambda tensor: sources.resolve(tensor, path.parent))
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    finally:
        sources.files[0].check()  # If another has saved there meanwhile, the data that was found is not this model's.


def _read_proto(proto: onnx.ModelProto) -> ir.Model:
    if not proto.HasField("graph"):
        raise ModelError("the ModelProto has no graph")
    return decode(proto, _refuse_unloaded)


def _refuse_unloaded(tensor: onnx.TensorProto) -> NoReturn:
    raise ModelError(
        f"the external data of tensor '{tensor.name}' was not loaded; "
        "pass the model's path instead, or load it with load_external_data=True"
    )


def copy_ir(model: ir.Model, sources: Sources, edit: Callable[[onnx.ModelProto], None] = lambda _: None) -> ir.Model:
    """A copy that shares only the contents of large tensors. `Model.clone` shares their names too."""
    shared: dict[str, ir.TensorProtocol] = {}

    def lend(tensor: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
        describe(tensor, proto)
        protos.Reference(str(len(shared)), 0, None).write(proto)
        shared[str(len(shared))] = tensor

    def borrow(proto: onnx.TensorProto) -> ir.TensorProtocol:
        tensor = shared[protos.Reference.of(proto).location]
        if isinstance(tensor, ir.ExternalTensor):
            return sources.resolve(ir.serde.serialize_tensor(tensor), Path(tensor.base_dir))
        return _view(tensor, proto)

    try:
        edit(proto := encode(model, lend))
        return decode(proto, borrow)
    except (OSError, ValueError) as error:  # Small external tensors are read by onnx-ir itself.
        raise ModelError(f"cannot read the model's tensors: {error}") from error


def _view(tensor: ir.TensorProtocol, described: onnx.TensorProto) -> ir.TensorProtocol:
    return ir.LazyTensor(
        lambda: tensor,
        tensor.dtype,
        ir.Shape(described.dims),
        name=described.name,
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )


def _export_ir(model: ir.Model) -> ir.Model:
    exported = copy_ir(model, Sources())
    for graph in exported.graphs():
        del graph.meta[shims.ANNOTATIONS]  # From here on the values' own annotations count.
    return exported


def _read_graphsurgeon(graph: "onnx_graphsurgeon.Graph", _: Sources) -> ir.Model:
    import onnx_graphsurgeon

    def detached(original: Any) -> Any:
        """Exporting a graph or a function adds to its list of imported domains."""
        shallow = object.__new__(type(original))
        vars(shallow).update(vars(original), import_domains=list(original.import_domains or ()) or None)
        return shallow

    shallow = detached(graph)
    shallow._functions = [detached(function) for function in graph.functions]
    return _read_proto(onnx_graphsurgeon.export_onnx(shallow, do_type_check=False))


def _export_graphsurgeon(model: ir.Model) -> "onnx_graphsurgeon.Graph":
    import onnx_graphsurgeon

    return onnx_graphsurgeon.import_onnx(encode(model))
