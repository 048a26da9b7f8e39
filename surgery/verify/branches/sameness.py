"""Whether a branch is still the same computation, whatever its names and wherever its constants are kept."""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Collection, Iterator, MutableMapping

import onnx

from ...graph import protos
from .constants import constants_in, content_of
from .tree import Body, Branch, Hop, Tree

Scope = MutableMapping[str, bytes]


def rewritten(old: Tree, new: Tree, untaken: Collection[Branch]) -> list[Branch]:
    """Those of the new tree's untaken branches that compute something else than their old versions."""
    if not untaken:
        return []
    made = {name for node in protos.all_of(onnx.NodeProto, old.proto) for name in node.output}
    compared = _live_names(new, untaken) & made
    before, after = _Digests(old, compared), _Digests(new, compared)
    twins = ((branch, old.twin(branch, new)) for branch in untaken)
    return [branch for branch, twin in twins if not twin or before.of(twin) != after.of(branch)]


def _live_names(tree: Tree, untaken: Collection[Branch]) -> set[str]:
    """The values that reach an output without passing through one of these branches."""
    closed = {id(branch.path[-1].body) for branch in untaken}

    def needed(body: Body) -> set[str]:
        names = set(protos.names_of(body.output))
        for node in reversed(body.node):
            if names.intersection(node.output):
                names.update(node.input)
                for hop in tree.hops(node):
                    names |= set() if id(hop.body) in closed else needed(hop.body)
        return names

    return needed(tree.proto.graph) - {""}


class _Digests:
    """A hash of all that a branch computes, back to the model's inputs or to the `compared` values.

    So a branch also counts as rewritten if a value that only it reads was.
    """

    def __init__(self, tree: Tree, compared: Collection[str]) -> None:
        self._tree, self._compared = tree, compared
        self._opsets = {each.domain: each.version for each in tree.proto.opset_import}
        self._scopes: dict[tuple[int, ...], Scope] = {}

    def of(self, branch: Branch) -> bytes:
        return self._of_hop(branch.path[-1], self._scope(branch.path[:-1]))

    def _scope(self, path: tuple[Hop, ...]) -> Scope:
        """What the last body of the path sees."""
        if (key := tuple(id(part) for hop in path for part in (hop.node, hop.body))) not in self._scopes:
            if path:
                scope = self._entered(path[-1], self._scope(path[:-1]))
            else:
                scope = {value.name: _hash(value.name) for value in self._tree.proto.graph.input}
            self._scopes[key] = self._filled(path[-1].body if path else self._tree.proto.graph, scope, self._compared)
        return self._scopes[key]

    def _entered(self, hop: Hop, outer: Scope) -> Scope:
        given = [outer.get(name) for name in hop.node.input]
        inputs = protos.names_of(hop.body.input)
        if isinstance(hop.body, onnx.GraphProto):
            return ChainMap({name: _hash(index, given) for index, name in enumerate(inputs)}, outer)
        settings = _hash(*_settings(hop.node), *map(str, hop.body.attribute_proto), outer.get(""))
        # The empty name is no value's, so it can hold the call's attributes.
        return {name: digest for name, digest in zip(inputs, given, strict=False) if digest} | {"": settings}

    def _filled(self, body: Body, scope: Scope, compared: Collection[str] = ()) -> Scope:
        constants = {name: _hash(*content_of(tensor)) for name, tensor in constants_in(body)}
        scope.update(constants)
        for node in body.node:
            if node.op_type == "Identity" and not node.domain and node.input[0] in scope:
                scope[node.output[0]] = scope[node.input[0]]
            elif not constants.keys() & node.output:
                whole = self._of_node(node, scope)
                scope.update((name, _hash(whole, index)) for index, name in enumerate(node.output) if name)
            scope.update((name, _hash(name)) for name in node.output if name in compared and name not in constants)
        return scope

    def _of_node(self, node: onnx.NodeProto, scope: Scope) -> bytes:
        operands = [scope.get(name, name) if name else None for name in node.input]
        bodies = [self._of_hop(hop, scope) for hop in self._tree.hops(node)]
        call = scope.get("") if any(each.ref_attr_name for each in node.attribute) else None
        kind = node.domain, node.op_type, self._opsets.get(node.domain), len(node.output)
        return _hash(kind, operands, bodies, call, *_settings(node))

    def _of_hop(self, hop: Hop, outer: Scope) -> bytes:
        scope = self._filled(hop.body, self._entered(hop, outer))
        return _hash(*(scope.get(name, name) for name in protos.names_of(hop.body.output)))


def _settings(node: onnx.NodeProto) -> Iterator[bytes]:
    return (each.SerializeToString() for each in node.attribute if not each.HasField("g"))


def _hash(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()
