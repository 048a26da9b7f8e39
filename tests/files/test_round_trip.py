import copy

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper, numpy_helper

from surgery.files import load


def plain(message):
    """Without the fields that are set to their default, which mean the same as absent ones."""
    for field, content in message.ListFields():
        if field.message_type:
            for child in content if field.is_repeated else [content]:
                plain(child)
        elif content == "":
            message.ClearField(field.name)
    return message


@pytest.fixture
def survives(tmp_path):
    def check(model):
        plain(model)
        onnx.save(model, tmp_path / "in.onnx")
        document = load(tmp_path / "in.onnx")
        document.save(tmp_path / "out.onnx")
        assert onnx.load(tmp_path / "out.onnx") == model
        assert load(model).export() == model
        return document

    return check


def sparse(name):
    values = numpy_helper.from_array(np.float32([1, 2]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0, 3])), [4])


def test_metadata_and_doc_strings_at_every_level(models, survives):
    model = models.weighted()
    del model.graph.initializer[1]
    model.graph.initializer.append(numpy_helper.from_array(np.float32(1), "packed"))
    graph, function = model.graph, model.functions[0]
    graph.value_info.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, [512]) for name in "wa")
    function.value_info.append(helper.make_tensor_value_info("i", TensorProto.FLOAT, ["n"]))
    branch = graph.node[2].attribute[0]
    parts = [model, graph, function, branch.g, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in [*parts, *graph.value_info, *function.node]:
        part.doc_string = "about"
        part.metadata_props.add(key="z", value="1")
        part.metadata_props.add(key="a", value="2")
    branch.doc_string = "about"
    model.producer_name, model.producer_version, model.domain, model.model_version = "p", "1", "d", 3
    survives(model)


def test_unused_and_overridable_inputs_keep_their_order(models, survives):
    text = "g (float z, float[512] w, float[512] x) => (float[512] y, float[512] x) { y = Add(x, w) }"
    graph = survives(models.parse(text, models.weight("w"))).model.graph
    assert graph.inputs[1] is graph.initializers["w"]


def test_map_sequence_and_optional_types(models, survives):
    text = """g (map(string, float) m, optional(seq(float[2])) o, sparse_tensor(float[3]) s)
        => (seq(map(int64, float)) y) { y = local.Zip(m, o, s) }"""
    graph = survives(models.parse(text)).model.graph
    assert graph.inputs[0].dtype is None
    assert graph.inputs[1].type == ir.OptionalType(ir.SequenceType(ir.TensorType(ir.DataType.FLOAT)))


def test_sparse_tensors_are_typed_but_not_constant(models, survives):
    model = models.parse("g () => (float[4] y) { k = Constant()  y = Add(k, s) }")
    model.graph.node[0].attribute.append(helper.make_attribute("sparse_value", sparse("")))
    model.graph.sparse_initializer.append(sparse("s"))
    document = survives(model)
    for value in document.model.graph[1].inputs:
        assert (value.const_value, value.dtype, value.shape) == (None, ir.DataType.FLOAT, [4])
    document.model.graph.initializers["s"].name = "renamed"
    assert document.export().graph.sparse_initializer[0].values.name == "renamed"


def test_attributes_of_every_kind(models, survives):
    model = models.parse("""g (float x) => (float y) { y = local.F <n = 2> (x) }
        <domain: "local", opset_import: ["": 18]> F <n, m = 1.5> (i) => (o) { o = local.G <k: int = @n> (i) }""")
    kind = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    words = helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"\xff"])
    contents = [b"\xff", [b"ok", b"\xfe"], [1.5], kind, [kind], [models.weight("t"), words], [sparse("s")]]
    model.graph.node[0].attribute.extend(helper.make_attribute(f"a{i}", value) for i, value in enumerate(contents))
    model.graph.node[0].attribute.add(name="untyped", i=3)
    survives(model)


def test_names_used_outside_the_dataflow_are_pinned(models, survives):
    model = models.parse(
        """g (float x) => (float d) {
            a = Mul(x, w)  b = Neg(a)  loss = Identity(b)  q = Neg(x)  free = Neg(x)
            d = ai.onnx.preview.training.Gradient <xs = ["x"], y = "loss"> (x)
        }""",
        *(numpy_helper.from_array(np.float32(1), name) for name in ("w", "scale")),
    )
    training = model.training_info.add()
    training.algorithm.CopyFrom(onnx.parser.parse_graph("step () => (float new) { new = Neg(a) }"))
    training.update_binding.add(key="w", value="new")
    annotation = model.graph.quantization_annotation.add(tensor_name="q")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    assert survives(model).pinned == {"x", "loss", "a", "w", "q", "scale"}


def test_old_models_list_their_constants_as_inputs(models, survives):
    text = "g (float[512] v, float[512] x, float[512] w) => (float[512] y) { y = Sum(x, v, w) }"
    document = survives(models.parse(text, models.weight("w"), models.weight("v"), ir_version=3))
    graph = document.model.graph
    assert [value.name for value in graph.inputs] == ["x"]
    new = ir.Value(name="new", const_value=ir.tensor(np.float32([1])))
    graph.register_initializer(new)
    graph[0].replace_input_with(2, new)
    del graph.initializers["w"]
    assert [info.name for info in document.export().graph.input] == ["v", "x", "new"]


def test_an_old_model_with_a_subgraph_constant_gets_a_version_that_allows_it(models):
    model = models.weighted()
    model.ir_version = 3
    exported = load(model).export()
    assert (exported.ir_version, len(exported.graph.input)) == (4, 2)


def test_unsorted_nodes_are_wired_and_stay_in_order(models, survives):
    graph = survives(models.parse("g (float x) => (float y) { y = Neg(a)  a = Abs(x) }")).model.graph
    assert graph[0].inputs[0] is graph[1].outputs[0]


def test_a_reader_sees_the_latest_earlier_writer(models, survives):
    graph = survives(models.parse("g (float x) => (float y) { a = Abs(x)  a = Neg(a)  y = Exp(a) }")).model.graph
    assert [node.inputs[0].producer() for node in graph] == [None, graph[0], graph[1]]


def test_a_subgraph_that_returns_an_outer_value_uses_it(models, survives):
    document = survives(
        models.parse("""g (float x, bool c) => (float y) {
            a = Neg(x)  y = If(c) <then_branch = t () => (float a) {}, else_branch = e () => (float x) {}> }""")
    )
    outer = document.model.graph[0].outputs[0]
    assert [use.node.op_type for use in outer.uses()] == ["Identity"]
    outer.name = "renamed"
    assert document.export().graph.node[1].attribute[0].g.output[0].name == "renamed"


def test_varint_tensors_do_not_grow(models, survives):
    table = helper.make_tensor("t", TensorProto.INT32, [2000], [1] * 2000)
    document = survives(models.parse("g () => (int32[2000] y) { y = Neg(t) }", table))
    assert document.model.graph.initializers["t"].const_value.numpy().sum() == 2000


def test_a_long_reversed_chain_loads(models):
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(3000)))
    assert len(load(models.parse(f"g (float v0) => (float v3000) {{ {nodes} }}")).model.graph) == 3000


def rename_weights(document):
    for value in list(document.model.graph.initializers.values()):
        value.name += "_new"


def test_a_proto_is_never_changed(models, expected):
    model = models.weighted()
    document = load(model)
    rename_weights(document)
    assert models.run(document.export()) == expected
    assert model == models.weighted()


def test_an_ir_model_is_never_changed_and_comes_back_as_one(models, expected):
    model = ir.from_proto(models.weighted())
    model.graph.inputs[0].meta["quant_parameter_tensor_names"] = {"SCALE_TENSOR": "packed"}
    document = load(model)
    assert document.pinned == {"x", "packed"}
    rename_weights(document)
    exported = ir.to_proto(document.export())
    assert models.run(exported) == expected
    assert exported.graph.quantization_annotation[0].tensor_name == "x"
    assert [value.const_value.name for value in model.graph.initializers.values()] == ["w", "packed"]


def test_an_ir_model_with_external_data_is_saved_that_way(models, external, expected):
    output = external.with_name("out.onnx")
    load(ir.load(external)).save(output)
    assert output.with_name("out.onnx.data").exists()
    assert models.run(output) == expected


def test_a_graphsurgeon_graph_is_never_changed_and_comes_back_as_one(models, expected):
    graph = gs.import_onnx(models.weighted())
    graph.import_domains = [helper.make_opsetid("", 18)]
    domains = copy.deepcopy(graph.import_domains)
    document = load(graph)
    rename_weights(document)
    assert graph.import_domains == domains
    assert "w" in graph.tensors()
    assert models.run(gs.export_onnx(document.export())) == expected
