"""Fresh norms hold only zeros and ones, which exporters and simplifiers store once."""

import numpy as np
import onnx
import pytest
from harness import parse
from learners import weights

import surgery
from surgery.files import load
from surgery.parameters import recover

RANDOM = np.random.default_rng(0)
BATCH = {name: RANDOM.normal(size=(6, 3)).astype(np.float32) for name in ("x", "target")}
ROLES = {"weight": "1,1,1", "bias": "0,0,0", "running_mean": "0,0,0", "running_var": "1,1,1"}
OWN = {f"{layer}.{role}": numbers for layer in "ab" for role, numbers in ROLES.items()}


def network(kept=None, aliases=False, producer="", named=True, mode=1):
    """Two branches that end in one matrix, of which `a` is called twice. `kept` says what stands for a tensor."""
    kept = kept or {}
    stored = ", ".join(f'float[3] "{name}" = {{{OWN[name]}}}' for name in OWN if name not in kept)
    matrices = "float[3,3] u = ?, float[3,3] v = ?, float[3,3] w = ?"
    lines = [f'"{name}" = Identity("{source}")' for name, source in kept.items() if aliases]
    for call, layer, x, matrix in (("a", "a", "x", "u"), ("b", "b", "x", "v"), ("a_1", "a", "far", "u")):
        names = (f"{layer}.{role}" for role in ROLES)
        inputs = ", ".join(f'"{name if aliases else kept.get(name, name)}"' for name in names)
        outputs = f"{call}_y, {call}_m, {call}_v" if mode else f"{call}_y"
        node = f'["/{call}/BatchNormalization"]' if named else ""
        lines += [f"{call}_z = MatMul({x}, {matrix})"]
        lines += [f"{node} {outputs} = BatchNormalization<training_mode={mode}>({call}_z, {inputs})"]
    model = parse(f"""g (float[N,3] x) => (float[N,3] y) <{matrices}, {stored}> {{
        far = Exp(x)
        {" ".join(lines)}
        joined = Sum(a_y, b_y, a_1_y)
        y = MatMul(joined, w) }}""")
    model.producer_name = producer
    return model


def merged(ones, zeros):
    sources = {name: ones if numbers == "1,1,1" else zeros for name, numbers in OWN.items()}
    return {name: source for name, source in sources.items() if name != source}


def trained_norms(model, **options):
    """What each norm reads in the trained model."""
    result = surgery.train(model, BATCH, loss="mse", optimizer="sgd", lr=0.1, steps=2, verify=False, **options)
    onnx.checker.check_model(result.model, full_check=True)
    values, nodes = weights(result.model), result.model.graph.node
    values |= {node.output[0]: values[node.input[0]] for node in nodes if node.op_type == "Identity"}
    return np.array([[values[name] for name in node.input[1:]] for node in nodes if "Norm" in node.op_type])


@pytest.fixture(scope="module")
def unmerged():
    norms = trained_norms(network())
    assert len(np.unique(norms[:, 2:].reshape(-1, 3), axis=0)) == 4
    return norms


@pytest.mark.parametrize(
    "form",
    [
        {"kept": merged("a.weight", "a.bias"), "aliases": True, "producer": "pytorch"},
        {"kept": merged("b.running_var", "b.running_mean"), "producer": "pytorch"},
        {"kept": merged("a.weight", "a.bias"), "named": False},
        {"kept": {"b.running_mean": "a.running_mean", "b.running_var": "a.running_var"}, "named": False},
    ],
    ids=["aliases", "the statistics' names are kept", "no node has a name", "only the statistics"],
)
def test_each_layer_trains_with_its_own_statistics(form, unmerged):
    np.testing.assert_allclose(trained_norms(network(**form)), unmerged, 1e-5, 1e-6)


def test_statistics_are_renewed_where_the_tensor_that_they_share_is_frozen():
    model = network(merged("a.weight", "a.bias"), aliases=True, producer="pytorch")
    np.testing.assert_allclose(trained_norms(model, train="w"), trained_norms(network(), train="w"), 1e-5, 1e-6)


def test_in_inference_mode_the_statistics_stay_while_the_biases_train():
    norms = trained_norms(network(merged("a.weight", "a.bias"), mode=0))
    assert (norms[:, 2] == 0).all() and (norms[:, 3] == 1).all() and norms[:, 1].all()


def test_statistics_that_cannot_be_renewed_are_named():
    model = parse("""g (float[N,3] x) => (float[N,3] y) <float[3] s = ?, float[3] b = ?, float[3] m = ?> {
        v = Abs(m)
        [norm] y, m2, v2 = BatchNormalization<training_mode=1>(x, s, b, m, v) }""")
    with surgery.Trainer(model, loss="mse", freeze="m") as trainer:
        assert any("statistics of norm cannot be renewed" in each.message for each in trainer.findings)


def test_dynamo_losing_the_training_mode_is_reported():
    model = network(producer="pytorch", mode=0)
    model.graph.node[2].name = "node__native_batch_norm_legit_functional__0"
    findings = recover(load(model).model).findings
    assert any("reads a.weight, a.bias was in training mode" in each.message for each in findings)
