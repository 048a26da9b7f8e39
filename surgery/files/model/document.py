"""A loaded model, together with what is needed to give it back the way it came."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from ...graph import nested
from ...graph.protos import walk
from ..atomic import PathLike, writing
from ..places import Places
from . import shims
from .kinds import Kind, ModelLike, copy_ir, kind_of
from .save import save
from .sources import Sources

_GRADIENT = ("ai.onnx.preview.training", "Gradient")
_GRADIENT_NAMES = ("xs", "zs", "y")


class Document:
    """`model` is a private copy, to edit in place. `pinned` names the values that must keep their names."""

    def __init__(self, model: ir.Model, kind: Kind, sources: Sources, places: Places) -> None:
        self.model = model
        _shield_losses(model.graph)
        self.pinned = _pinned(model.graph)
        self.trained: list[str] | None = None
        """The initializers to train, once they have been recovered."""
        self.places = places
        """The files of the command that works on it, which saving spares."""
        self._kind = kind
        self._sources = sources

    @property
    def folder(self) -> Path | None:
        """Where the model's file lies."""
        return self._sources.model and self._sources.model.parent

    def adopt(self, other: "Document") -> None:
        """Lets this model hold tensors of another: saving then spares that one's files as it spares its own."""
        self._sources.files += [file for file in other._sources.files if file not in self._sources.files]
        self._sources.borrows_data |= bool(other._sources.data) or other._sources.borrows_data
        self.places.adopt(other.places)

    @property
    def data_files(self) -> set[Path]:
        """The directory entries of the external data."""
        return set(self._sources.data)

    @property
    def training_infos(self) -> list[onnx.TrainingInfoProto]:
        """The model's own ways to train. Changes to them are saved."""
        infos: list[onnx.TrainingInfoProto] = self.model.graph.meta[shims.TRAINING_INFO]
        return infos

    def joined_with(self, graph: onnx.GraphProto) -> "Document":
        """A copy whose main graph goes on with another, as a training algorithm does, and has no training info."""

        def join(proto: onnx.ModelProto) -> None:
            proto.graph.MergeFrom(graph)
            del proto.training_info[:]

        return Document(copy_ir(self.model, Sources(), join), self._kind, self._sources, self.places)

    def with_model(self, model: ir.Model) -> "Document":
        """A model that was made from this one, to be exported and saved in the same way."""
        model.graph.meta[shims.TRAINING_INFO] = []
        graph = model.graph
        used = (value.name for node in graph for value in (*node.inputs, *node.outputs) if value)
        names = {*graph.initializers, *used}
        annotations = self.model.graph.meta[shims.ANNOTATIONS]
        graph.meta.setdefault(shims.ANNOTATIONS, [each for each in annotations if _annotated(each) <= names])
        return Document(model, self._kind, self._sources, self.places)

    def export(self) -> Any:
        """The current model, of the kind that was loaded; for a path, a self-contained ModelProto."""
        return self._kind.export(self.model)

    def save(
        self,
        path: PathLike,
        data_name: str | None = None,
        is_staged: bool = False,
        beside: Mapping[Path, bytes] | None = None,
    ) -> None:
        """Writes the current model atomically, in the layout of the source. `path` may be the source.

        A file that `is_staged` will later take the place of another. Those `beside` it are written with it.
        """
        target = self.places.require_model(path)
        others = {self.places.require_file(other): contents for other, contents in (beside or {}).items()}
        with writing(path):
            save(self.model, target, self._sources, self.places, others, data_name, is_staged)


def load(source: ModelLike, places: Places | None = None) -> Document:
    """Reads a model, leaving its weights where they are. `source` is never changed.

    `places` are those of the command, `source` among them.
    """
    kind, sources = kind_of(source), Sources()
    model = kind.read(source, sources)
    if model.ir_version < shims.OVERRIDABLE_SINCE:
        _unlist_initializers(model.graph)
    return Document(model, kind, sources, places or Places(model=source))


def _unlist_initializers(graph: ir.Graph) -> None:
    graph.meta[shims.INPUT_ORDER] = [value.name for value in graph.inputs]
    fed = [value for value in graph.inputs if value.const_value is None]
    graph.inputs.clear()
    graph.inputs.extend(fed)


def _shield_losses(graph: ir.Graph) -> None:
    """A pinned value is never replaced. Behind an Identity, the node that computes a Gradient's `y` still can be."""
    names = {node.attributes.get_string("y") for node in graph if (node.domain, node.op_type) == _GRADIENT}
    for node in [node for node in graph if node.op_type != "Identity"] if names else ():
        for inner in (value for value in node.outputs if value.name in names):
            graph.insert_after(node, shield := ir.node("Identity", [None], name=f"{inner.name}/named"))
            (outer,) = shield.outputs
            outer.name, outer.type, outer.shape, inner.name = inner.name, inner.type, inner.shape, f"{inner.name}/inner"
            inner.replace_all_uses_with(outer, replace_graph_outputs=True)
            shield.replace_input_with(0, inner)


def _pinned(graph: ir.Graph) -> frozenset[str]:
    names = set(_training_names(graph.meta[shims.TRAINING_INFO]))
    for annotation in graph.meta[shims.ANNOTATIONS]:
        names.update(_annotated(annotation))
    for node in nested(graph):
        if (node.domain, node.op_type) == _GRADIENT:
            for value in (node.attributes[key].value for key in _GRADIENT_NAMES if key in node.attributes):
                names.update(each.name for each in node.inputs if each and each.name and not each.producer())
                names.update(value if isinstance(value, tuple) else [value])
    if not names:
        return frozenset()
    values = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    return frozenset(value.name for value in values if value.name and value.name in names)


def _annotated(annotation: onnx.TensorAnnotation) -> set[str]:
    return {annotation.tensor_name, *(entry.value for entry in annotation.quant_parameter_tensor_names)}


def _training_names(infos: Iterable[onnx.TrainingInfoProto]) -> Iterator[str]:
    for info in infos:
        for binding in (*info.initialization_binding, *info.update_binding):
            yield from (binding.key, binding.value)
        for part in walk(info):
            if isinstance(part, onnx.GraphProto):
                yield from (value.name for value in (*part.input, *part.output))
            elif isinstance(part, onnx.NodeProto):
                yield from part.input
            elif isinstance(part, onnx.AttributeProto) and part.name in _GRADIENT_NAMES:
                yield from (name.decode(errors="replace") for name in (part.s, *part.strings))
