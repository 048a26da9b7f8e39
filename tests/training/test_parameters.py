import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from paths import ROOT

from surgery.errors import UsageError
from surgery.files import load
from surgery.parameters import Copy, recover, tie

FIXTURES = ROOT / "fixtures" / "train"
EXPORTS = sorted(path.stem for path in FIXTURES.glob("*.onnx"))
RANDOM = np.random.default_rng(0)
A, B, C = RANDOM.normal(size=(3, 4, 4))
U, V = RANDOM.normal(size=(2, 4))
ZEROS, ONES = np.zeros(4), np.ones(4)
X = {"x": RANDOM.normal(size=(4, 4)).astype(np.float32)}


def model_of(body, tensors, exporter="torchscript", inputs="", output="float[4,4] y"):
    """`body` is ONNX text that computes `y` from `x`. A node's name stands before it in brackets."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> main (float[4,4] x {inputs}) => ({output}) {{ {body} }}'
    )
    for name, array in tensors.items():
        array = np.asarray(array)
        model.graph.initializer.append(
            numpy_helper.from_array(array.astype("f") if array.dtype == "d" else array, name)
        )
    model.producer_name = "pytorch" if exporter in ("torchscript", "dynamo") else exporter
    if exporter == "dynamo":
        for index, node in enumerate(model.graph.node):
            node.name = f"node_{index}"
    return model


def run(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]


def recovered(model, feed=X, **globs):
    """Recovers and ties, and checks all that must hold for any model."""
    document = load(model)
    parameters = recover(document.model, **globs)
    edited = document.export()
    onnx.checker.check_model(edited)
    assert (edited.graph.input, edited.graph.output) == (model.graph.input, model.graph.output)
    stored = [each.name for parameter in parameters.trained for each in (parameter, *parameter.copies)]
    assert len(set(stored)) == len(stored)
    assert set(stored) <= document.model.graph.initializers.keys() - parameters.frozen.keys()

    again = load(edited)
    assert recover(again.model, **globs).trained == parameters.trained
    assert again.export() == edited

    tie(again.model, parameters)
    expected = run(model, feed)
    assert np.array_equal(run(edited, feed), expected)
    np.testing.assert_allclose(run(again.export(), feed), expected, atol=1e-5)  # the runtime packs stored matrices
    return parameters, edited


def trained(parameters):
    return {parameter.name: [copy.name for copy in parameter.copies] for parameter in parameters.trained}


def warnings_of(parameters):
    return " ".join(finding.message for finding in parameters.findings if finding.severity == "warning")


def select(stem, **globs):
    return recover(load(FIXTURES / f"{stem}.onnx").model, **globs)


@pytest.mark.parametrize("stem", EXPORTS)
def test_the_trained_set_is_pytorchs(stem):
    references = np.load(FIXTURES / f"{stem.split('.')[0]}.npz")
    feed = {key.removeprefix("s0/in/"): references[key] for key in references if key.startswith("s0/in/")}
    left = {key.removeprefix("param/"): references[key] for key in references if key.startswith("param/")}
    model = onnx.load(FIXTURES / f"{stem}.onnx")
    for node in model.graph.node:
        if node.op_type == "Dropout":
            node.attribute.append(onnx.helper.make_attribute("seed", 0))
    parameters, edited = recovered(model, feed)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in edited.graph.initializer}
    for parameter in parameters.trained:
        numbers = stored[parameter.name].tobytes()
        equal = [name for name, value in left.items() if numbers in (value.tobytes(), value.T.tobytes())]
        assert equal, f"{parameter.name} is no parameter"
        del left[parameter.name if parameter.name in equal else equal[0]]
    assert not left
    assert not warnings_of(parameters)


@pytest.mark.parametrize("stem", ["bert_fresh.ts", "gpt2.dynamo", "siamese_bert.ts", "llama.dynamo"])
def test_a_trained_model_has_the_same_parameters(stem, tmp_path):
    document = load(FIXTURES / f"{stem}.onnx")
    parameters = recover(document.model)
    document.save(tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for parameter in parameters.trained:
        new = numpy_helper.to_array(stored[parameter.name]) + RANDOM.normal(size=parameter.shape).astype("f")
        for name, array in [
            (parameter.name, new),
            *((each.name, new.transpose(each.perm)) for each in parameter.copies),
        ]:
            stored[name].CopyFrom(numpy_helper.from_array(array, name))
    assert recover(load(model).model).trained == parameters.trained


@pytest.mark.parametrize(("stem", "name"), [("gpt2.ts", "onnx::MatMul_581"), ("gpt2.dynamo", "val_274")])
def test_an_output_layer_is_tied_to_its_embedding(stem, name):
    document = load(FIXTURES / f"{stem}.onnx")
    parameters = recover(document.model)
    assert [each.copies for each in parameters.trained if each.copies] == [(Copy(name, (1, 0)),)]
    tie(document.model, parameters)
    assert name not in document.model.graph.initializers


@pytest.mark.parametrize("stem", ["siamese_bert.ts", "siamese_bert.ts_train", "siamese_bert.dynamo"])
def test_a_glob_finds_renamed_weights_by_label(stem):
    known = {each.label or each.name for each in select(stem, train=["*layer.0.*"], freeze=["*.bias"]).trained}
    assert len(known) == 8
    assert "net.encoder.layer.0.attention.self.query.weight" in known


def test_freezing_a_copy_freezes_its_parameter():
    assert select("gpt2.ts", freeze=["*lm_head*"]).frozen["net.transformer.wte.weight"] == "--freeze"


def test_a_frozen_alias_does_not_follow_its_trained_source():
    model = model_of('"b.bias" = Identity("a.bias") h = Add(x, "a.bias") y = Add(h, "b.bias")', {"a.bias": ZEROS})
    parameters, edited = recovered(model, freeze=["b.*"])
    assert (trained(parameters), parameters.frozen) == ({"a.bias": []}, {"b.bias": "--freeze"})
    assert [node.op_type for node in edited.graph.node] == ["Add", "Add"]


def test_only_its_full_name_trains_a_buffer():
    parameters = select("resnet18.ts_train", train=["*.embedder.*"])
    assert len(parameters.trained) == 3
    assert parameters.frozen["net.resnet.embedder.embedder.normalization.running_mean"] == "running statistics"
    assert trained(select("llama.ts", train=["onnx::Expand_59"])) == {"onnx::Expand_59": []}
    assert trained(select("llama.dynamo", train=["net.model.rotary_emb.inv_freq"])) == {"expand": []}


@pytest.mark.parametrize(
    ("globs", "message"),
    [
        ({"train": ["net.clasifier.1.bias"]}, "nearest names are net.classifier.1.bias"),
        ({"freeze": ["classifier.*"]}, r"try '\*classifier.\*'"),
        ({"freeze": ["*"]}, "nothing is left to train"),
        ({"train": ["*running_mean"]}, "give its name in full"),
        ({"train": ["net.resnet.embedder.embedder.normalization.running_mean"]}, "cannot be trained"),
    ],
)
def test_a_useless_glob_is_an_error(globs, message):
    with pytest.raises(UsageError, match=message):
        select("resnet18.ts_train", **globs)


ANGLES = np.arange(16)[:, None] * 100.0 ** -np.array([0, 0.5])
LOOKUP = "i = Constant<value_ints = [0, 1, 2, 3]>() r = Gather(t, i) y = Add(h, r)"
NOT_PARAMETERS = [
    ("a sinusoidal table", "pe", np.hstack([np.sin(ANGLES), np.cos(ANGLES)]), LOOKUP),
    ("a sinusoidal table", "cached", np.cos(np.hstack([ANGLES, ANGLES])), LOOKUP),
    ("a mask", "attn.bias", np.tril(np.ones((4, 4))), "y = Mul(h, t)"),
    ("a mask", "onnx::Add_7", np.triu(np.full((4, 4), -1e9), 1), "y = Add(h, t)"),
    ("fixed frequencies", "slopes", 0.5 ** np.arange(1, 5), "y = Mul(h, t)"),
    ("normalization constants", "pixel_std", U, "y = Div(h, t)"),
    ("normalization constants", "shift", U, "s = Sub(x, t) y = Add(h, s)"),
    ("a buffer", "rope.inv_freq", U, "y = Mul(h, t)"),
    ("a scalar", "onnx::Div_7", 8.0, "y = Div(h, t)"),
    ("a setting", "val_7", 6.0, "y = Clip(h, t)"),
    ("a constant", "val_7", ONES, "y = LayerNormalization(h, t)"),
    ("a constant", "val_7", np.array([3.0, 1, 4, 2]), "y = Mul(h, t)"),
    ("no gradient reaches it", "scales", np.ones(2), 'y = Resize(h, "", t)'),
    ("not used", "pooler.weight", B, "y = Relu(h)"),
]
PARAMETERS = [
    ("", "logit_scale", 2.6, "y = Mul(h, t)"),
    ("", "gem.p", [3.0], "a = Abs(h) y = Pow(a, t)"),
    ("", "onnx::MatMul_7", np.zeros((4, 4)), "y = MatMul(h, t)"),
    ("", "mix.weight", np.eye(4), "y = MatMul(h, t)"),
    ("", "0.weight", ONES, "y = LayerNormalization(h, t)"),
    ("", "positions.weight", RANDOM.uniform(-1, 1, (16, 4)), LOOKUP),
]


@pytest.mark.parametrize(("reason", "name", "tensor", "body"), NOT_PARAMETERS + PARAMETERS)
def test_what_is_a_parameter(reason, name, tensor, body):
    body = body.replace(" t)", f' "{name}")').replace("(t,", f'("{name}",')
    parameters, _ = recovered(model_of(f"h = MatMul(x, w) {body}", {"w": A, name: tensor}))
    assert parameters.frozen == ({name: reason} if reason else {})


def two_layers(first, second, biases=None, alias=True):
    """Two Linears with equal matrices, as TorchScript writes them."""
    one, two = biases or (U, V)
    body = f"""["/{first}/MatMul"] p = MatMul(x, "onnx::MatMul_1") h = Add(p, "a.bias")
               ["/{second}/MatMul"] q = MatMul(h, "onnx::MatMul_2") y = Add(q, "{"a" if two is None else "b"}.bias")"""
    tensors = {"onnx::MatMul_1": A, "a.bias": one} | ({} if two is None else {"b.bias": two})
    if alias:
        return model_of(f'"onnx::MatMul_2" = Identity("onnx::MatMul_1") {body}', tensors)
    return model_of(body, tensors | {"onnx::MatMul_2": A})


@pytest.mark.parametrize(
    ("model", "copies", "warning"),
    [
        pytest.param(two_layers("a", "a_1", (U, None)), [], "", id="called twice"),
        pytest.param(two_layers("a", "a_1", (U, None), alias=False), ["onnx::MatMul_2"], "", id="stored twice"),
        pytest.param(two_layers("a", "b"), [], "trained as one", id="tied"),
        pytest.param(two_layers("layers.0", "layers.1", (U, U)), None, "trained apart", id="cloned"),
        pytest.param(two_layers("teacher", "student", (U, U), alias=False), None, "trained apart", id="twins"),
    ],
)
def test_equal_matrices(model, copies, warning):
    parameters, _ = recovered(model)
    found = trained(parameters)
    assert (found["onnx::MatMul_1"], "onnx::MatMul_2" in found) == (copies or [], copies is None)
    assert warning in warnings_of(parameters) if warning else not warnings_of(parameters)


@pytest.mark.parametrize(("head", "copies"), [(A.T, ["head"]), (np.where(np.eye(4)[::-1], 0, A.T), [])])
def test_a_tie_needs_every_bit(head, copies):
    body = "i = Constant<value_ints = [0, 1, 2, 3]>() r = Gather(table, i) h = Add(x, r) y = MatMul(h, head)"
    assert trained(recovered(model_of(body, {"table": A, "head": head}))[0])["table"] == copies


@pytest.mark.parametrize("changed", [False, True])
def test_a_large_tie_is_compared_to_the_end(changed, tmp_path):
    table = RANDOM.normal(size=(1100, 300))
    head = table.T.copy()
    head[-1, -1] += changed
    model = model_of("h = Gather(table, i) y = MatMul(h, head)", {"table": table, "head": head}, inputs=", int64[4] i")
    onnx.save(model, tmp_path / "model.onnx")
    assert trained(recover(load(tmp_path / "model.onnx").model))["table"] == ([] if changed else ["head"])


@pytest.mark.parametrize("exporter", ["dynamo", "tf2onnx"])
@pytest.mark.parametrize(("second", "count"), [("v", 4), ("w", 2)])
def test_a_merged_bias_is_split_between_different_layers(exporter, second, count):
    body = f'p = MatMul(x, w) h = Add(p, "a.bias") q = MatMul(h, {second}) y = Add(q, "a.bias")'
    parameters, _ = recovered(model_of(body, {"w": A, "v": B, "a.bias": ZEROS}, exporter))
    assert len(parameters.trained) == count
    assert ("split again" if second == "v" else "cannot tell") in warnings_of(parameters)


def in_modules(model, *modules):
    for node, module in zip(model.graph.node, modules, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", module, "linear"]))
    return model


@pytest.mark.parametrize(("owner", "layers"), [("0", "01"), ("1", "1")])
def test_dynamo_names_clones_after_the_first_and_a_shared_layer_after_the_last(owner, layers):
    tensors = {f"l.{owner}.weight": A, f"l.{owner}.bias": ZEROS}
    stored = ", ".join(f'"{name}"' for name in tensors)
    model = in_modules(model_of(f"h = Gemm(x, {stored}) y = Gemm(h, {stored})", tensors, "dynamo"), "l.0", "l.1")
    assert list(trained(recovered(model)[0])) == [f"l.{n}.{word}" for n in layers for word in ("weight", "bias")]


def test_statistics_merged_with_a_parameter_stay_frozen():
    body = 'y = BatchNormalization(x, "n.weight", "n.bias", "n.bias", "n.weight")'
    parameters, edited = recovered(model_of(body, {"n.weight": ONES, "n.bias": ZEROS}, "dynamo"))
    assert list(trained(parameters)) == ["n.weight", "n.bias"]
    assert [parameters.frozen[name] for name in edited.graph.node[0].input[3:]] == ["running statistics"] * 2


def constant(name, array):
    numbers = ", ".join(map(str, array.ravel()))
    return f'"{name}" = Constant<value = float{list(array.shape)} {{{numbers}}}>()'


def test_weights_in_constant_nodes_are_lifted():
    body = f"""{constant("linear_0.w_0", A)} {constant("linear_0.b_0", ZEROS)} half = Constant<value_float = 0.5>()
               r = Identity("linear_0.w_0") p = MatMul(x, r) h = Add(p, "linear_0.b_0") y = Mul(h, half)"""
    parameters, _ = recovered(model_of(body, {}, "paddle"))
    assert (list(trained(parameters)), parameters.frozen) == (["linear_0.w_0", "linear_0.b_0"], {"half": "a scalar"})


@pytest.mark.parametrize(
    ("other", "names"),
    [
        (f"{constant('w', A)} e = MatMul(w, x)", {"w"}),
        (f"{constant('w', B)} e = MatMul(x, w)", {"w", "w_1"}),
        (f"{constant('e', C)} unused = MatMul(x, e)", {"w", "e"}),
    ],
)
def test_weights_in_branches_are_lifted(other, names):
    body = f"""y = If(c) <then_branch = yes () => (float[4,4] t) {{ {constant("w", A)} t = MatMul(x, w) }},
                          else_branch = no () => (float[4,4] e) {{ {other} }}>"""
    for choice in (True, False):
        parameters, _ = recovered(model_of(body, {}, "", ", bool c"), X | {"c": np.array(choice)})
        assert set(trained(parameters)) == names


def test_initializers_that_are_inputs_stay_so():
    model = two_layers("a", "a_1", (U, None), alias=False)
    model.graph.input.extend(onnx.helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)
    assert trained(recovered(model)[0]) == {"onnx::MatMul_1": ["onnx::MatMul_2"], "a.bias": []}


@pytest.mark.parametrize(
    ("body", "tensors", "warning"),
    [
        (
            'y = Conv(x, "onnx::Conv_1", "onnx::Conv_2")',
            {"onnx::Conv_1": A[..., None], "onnx::Conv_2": U},
            "BatchNorm was folded",
        ),
        ('y = LSTM(x, "onnx::LSTM_1", "onnx::LSTM_2")', {"onnx::LSTM_1": A[None], "onnx::LSTM_2": B[None]}, "gates"),
        (
            "w = DequantizeLinear(q, s) y = Gemm(x, w, b)",
            {"q": A.astype(np.int8), "s": 0.1, "b": U},
            "quantized weights cannot be trained, and stay as they are: q",
        ),
    ],
)
def test_what_cannot_be_recovered_is_a_warning(body, tensors, warning):
    assert warning in warnings_of(recover(load(model_of(body, tensors)).model))
