import json

import numpy as np
import onnx
import onnx_graphsurgeon
import onnx_ir as ir
import pytest
from harness import operators, parse, run

import surgery
from surgery.cli import main
from surgery.editing import casts, constants, ends

NET = """g (float[N,2] x, int64[N,2] mask) => (float[N,2] y, float[N,2] z) <float[2] w = {2, 3}> {
    [scale] a = Mul(x, w)  m = Cast<to=1>(mask)  b = Add(a, m)  y = Relu(b)  z = Neg(a) }"""
BRANCH = """g (float[N] x, bool c) => (float[N] y) {
    p = If(c) <then_branch = t () => (float[N] o) { inside = Neg(x)  o = Add(inside, x) },
               else_branch = e () => (float[N] q) { q = Identity(x) }>
    inside = Exp(p)  y = Sqrt(inside) }"""
X, MASK = np.float32([[1, -1]]), np.int64([[1, 0]])


def edit(text, **edits):
    result = surgery.edit(parse(text), **edits)
    assert (result.verdict, result.ok) == ("passed", True), result.findings
    onnx.checker.check_model(result.model, full_check=True)
    return result


def ports(values):
    return [onnx.helper.printable_value_info(value) for value in values]


def messages(result, severity):
    return " ".join(finding.message for finding in result.findings if finding.severity == severity)


def test_a_cut_is_fed_with_the_inner_values():
    result = edit(NET, inputs="a", outputs="b")
    assert ports(result.model.graph.input) == ["%a[FLOAT, Nx2]", "%mask[INT64, Nx2]"]
    assert ports(result.model.graph.output) == ["%b[FLOAT, Nx2]"]
    assert run(result.model, {"a": X, "mask": MASK})[0].tolist() == [[2, -1]]
    assert "also depend on mask" in messages(result, "info")


def test_a_part_that_does_not_load_can_be_cut_away():
    result = edit("g (float[N] x) => (float[N] y) { a = Relu(x)  y = local.Unknown(a) }", outputs="a")
    assert operators(result.model) == ["Relu"]


def test_exposing_keeps_the_outputs():
    model = edit(NET, expose=["a", "w"]).model
    assert ports(model.graph.output)[2:] == ["%a[FLOAT, Nx2]", "%w[FLOAT, 2]"]


def test_dropping_an_output_keeps_the_inputs_unless_they_are_dropped_too():
    model = edit(NET, drop="y").model
    assert (operators(model), len(model.graph.input)) == (["Mul", "Neg"], 2)
    assert ports(edit(NET, drop=["mask", "y"]).model.graph.input) == ["%x[FLOAT, Nx2]"]


def test_a_dropped_input_keeps_its_default():
    model = edit("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }", drop="w").model
    assert (len(model.graph.input), run(model, {"x": X[0]})[0].tolist()) == (1, [2, -3])


def test_one_number_fills_an_input_at_any_size():
    model = edit(NET, constants="mask=5").model
    assert run(model, {"x": np.zeros((3, 2), np.float32)})[0].tolist() == [[5, 5]] * 3


@pytest.mark.parametrize("value", ["[[1,0]]", "m=1.npy", "m.npz", MASK, [[True, False]]], ids=str)
def test_a_constant_from_a_list_or_a_file(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("m=1.npy", MASK.astype(np.int32))
    np.savez("m.npz", x=X, mask=MASK)
    result = edit(NET, constants=f"mask={value}" if isinstance(value, str) else {"mask": value})
    assert run(result.model, {"x": X})[0].tolist() == [[3, 0]]
    assert "size 1 on the axis N" in messages(result, "warning")


def test_a_text_constant():
    text = "g (string[2] s, string[2] t) => (string[2] y) { y = StringConcat(s, t) }"
    model = edit(text, constants="t=é,!").model
    assert run(model, {"s": np.array(["a", "b"], object)})[0].tolist() == ["aé,!", "bé,!"]


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "p.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(surgery.SampleError, match="never loaded"):
        surgery.edit(parse(NET), constants={"mask": tmp_path / "p.npy"})


def test_an_inner_value_can_become_a_constant_or_take_another_type():
    model = edit(NET, inputs=["a", "m"], outputs="b", constants={"m": 0.5}, retype="a=int8").model
    assert run(model, {"a": np.int8([[1, 2]])})[0].tolist() == [[1.5, 2.5]]


def test_retyping_says_what_is_lost():
    result = edit(NET, retype={"mask": np.int32, "x": "float64", "y": onnx.TensorProto.FLOAT16, "z": "double"})
    y, z = run(result.model, {"x": X.astype(np.float64), "mask": MASK.astype(np.int32)})
    assert (y.dtype, z.dtype, y.tolist()) == (np.float16, np.float64, [[3, 0]])
    said = {finding.node: (finding.severity, finding.message) for finding in result.findings}
    assert {name: severity for name, (severity, _) in said.items()} == {"x": "warning", "y": "warning", "mask": "info"}
    assert "11 significant bits, and values outside -65504 to 65504" in said["y"][1]


@pytest.mark.parametrize(
    ("source", "goal", "is_lossy"),
    [("INT32", "DOUBLE", False), ("INT64", "DOUBLE", True), ("UINT8", "INT8", True), ("INT8", "UINT64", True)],
)
def test_losses_between_types(source, goal, is_lossy):
    assert bool(casts.loss_in(ir.DataType[source], ir.DataType[goal])) == is_lossy


def test_float16_ends_become_float32():
    text = "g (float16[N] x) => (float16[N] y) { a = Exp(x)  y = Sin(a) }"
    assert ports(edit(text, retype=["x=float32", "y=float32"]).model.graph.output) == ["%y[FLOAT, N]"]


def test_a_sample_that_the_new_type_cannot_hold_fails():
    result = surgery.edit(parse(NET), retype="mask=int8", samples={"x": X, "mask": MASK * 300})
    assert result.verdict == "failed"
    assert "has 300 in mask" in messages(result, "error")


def test_names_are_swapped_and_inner_namesakes_step_aside():
    model = edit(NET, rename={"y": "z", "z": "y", "x": "a", "mask": "w"}).model
    assert [value.name for value in model.graph.output] == ["z", "y"]
    assert run(model, {"a": X, "w": MASK})[0].tolist() == [[3, 0]]


@pytest.mark.parametrize(
    "edits",
    [
        {"rename": "x=o"},
        {"rename": "x=inside", "retype": "x=float64"},
        {"inputs": "inside", "expose": "p"},
        {"constants": "c=true"},
    ],
    ids=str,
)
def test_bodies_go_on_reading_the_right_values(edits):
    edit(BRANCH, **edits)


ODD = {
    "passed through": "g (float[N] x) => (float[N] x, float[N] y) { y = Neg(x) }",
    "sequence": "g (float[N] x) => (float[K] y) { s = SequenceConstruct(x, x)  y = ConcatFromSequence<axis=0>(s) }",
    "default": "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {2, 3}> { a = Neg(w)  y = Mul(x, a) }",
    "stored": "g (float[2] x) => (float[2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }",
    "random": "g (float[N] x) => (float[N] y) { r = RandomNormalLike(x)  s = RandomNormalLike(r)  y = Add(r, s) }",
}


@pytest.mark.parametrize(
    ("kind", "edits"),
    [
        ("passed through", {"drop": "x"}),
        ("passed through", {"rename": "x=y2"}),
        ("passed through", {"constants": "x=1,2", "rename": "x=k"}),
        ("sequence", {"inputs": "s"}),
        ("sequence", {"expose": "s"}),
        ("default", {"constants": "w=7"}),
        ("default", {"rename": "w=a"}),
        ("default", {"expose": "a", "drop": "y"}),
        ("stored", {"inputs": "w"}),
        ("stored", {"inputs": "w", "retype": "w=int32"}),
        ("random", {"inputs": "r"}),
    ],
    ids=str,
)
def test_unusual_ends(kind, edits):
    edit(ODD[kind], **edits)


def test_all_edits_at_once_are_held_to_expected_outputs():
    edits = {"drop": "z", "expose": "a", "constants": "mask=1", "retype": "y=float64", "rename": ["y=out", "x=in"]}
    sample = {"x": X, "mask": MASK, "y": np.float32([[3, 0]])}
    assert "expected outputs" in edit(NET, **edits, samples=sample).checked[-1]
    assert surgery.edit(parse(NET), **edits, samples=sample | {"y": X}).verdict == "failed"


@pytest.mark.parametrize(
    ("text", "edits", "message"),
    [
        (NET, {}, "no edit"),
        (NET, {"rename": "maks=m"}, "did you mean 'mask'"),
        (NET, {"outputs": "scale"}, "is a node, which makes a"),
        (BRANCH, {"expose": "o"}, "lies in a subgraph of p"),
        (NET, {"rename": "a=k"}, "inner tensor"),
        (NET, {"rename": "y=z"}, "two inputs or outputs would be named 'z'"),
        (NET, {"rename": "y"}, "NAME=VALUE"),
        (NET, {"rename": ["y=k", "y=l"]}, "twice"),
        (NET, {"drop": "mask"}, "--constant mask="),
        (NET, {"drop": ["y", "z"]}, "without an output"),
        (NET, {"inputs": "b", "outputs": "z"}, "no output depends on 'b'"),
        (NET, {"retype": "x=half-float"}, "none of bool"),
        (NET, {"constants": "mask=0.5"}, "does not fit int64"),
        (NET, {"constants": "mask=1,2"}, "needs rank 2"),
        (NET, {"constants": "mask=one"}, "not a number"),
        (NET, {"constants": ["mask=1", "x=1"]}, "give a list or a file"),
    ],
)
def test_a_bad_request_is_explained(text, edits, message):
    with pytest.raises(surgery.SurgeryError, match=message):
        surgery.edit(parse(text), **edits)


def test_a_wrong_cut_is_caught(monkeypatch):
    def wrong(*arguments, right=ends.cut):
        part = right(*arguments)
        part.graph[-1].op_type = "Sub"
        return part

    monkeypatch.setattr(ends, "cut", wrong)
    result = surgery.edit(parse(NET), inputs="a", outputs="b")
    assert (result.verdict, result.ok) == ("failed", False)


def test_a_failing_input_is_not_named_by_a_flag_that_became_constant(monkeypatch):
    monkeypatch.setattr(constants, "_tensor", lambda array: ir.Tensor(np.array(~array)))
    error = messages(surgery.edit(parse(BRANCH), constants="c=false"), "error")
    assert ("[N=" in error, "c=" in error) == (True, False)


def test_a_wrong_constant_is_caught(monkeypatch):
    monkeypatch.setattr(constants, "_tensor", lambda array: ir.Tensor(array + 1))
    assert surgery.edit(parse(NET), constants={"mask": MASK}).verdict == "failed"


def test_what_nothing_can_run_is_unchecked():
    result = surgery.edit(parse("g (float[N] x) => (float[N] y) { y = local.Unknown(x) }"), rename="x=a")
    assert (result.verdict, result.ok) == ("unchecked", True)


@pytest.mark.parametrize("convert", [ir.from_proto, onnx_graphsurgeon.import_onnx])
def test_the_model_comes_back_as_its_kind_and_is_not_changed(convert):
    model = convert(parse(NET))
    before = str(model)
    assert type(surgery.edit(model, outputs="b", rename="x=w").model) is type(model)
    assert str(model) == before


def test_old_models_list_their_initializers():
    text = '<ir_version: 3, opset_import: ["": 8]> g (float[2] x, float[2] k, float[2] w) => (float[2] y)'
    model = edit(
        text + "<float[2] w = {2, 3}> { a = Mul(x, w)  b = Add(a, k)  y = Neg(b) }", outputs="b", constants="k=1"
    )
    assert run(model.model, {"x": X[0]})[0].tolist() == [3, -2]


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(NET), "m.onnx")
    assert main(["edit", "m.onnx", "-o", "m.onnx", "--to", "y", "--rename", "y=[b]"]) == 0
    assert "output  [b]   float32[N, 2]" in capsys.readouterr().out
    command = ["edit", "m.onnx", "-o", "out.onnx", "--retype", "mask=int32", "--no-verify", "--strict", "--json"]
    assert main(command) == 1
    document = json.loads(capsys.readouterr().out)
    assert (document["verdict"], document["written"]) == ("unchecked", None)
    assert document["inputs"][1] == {"name": "mask", "type": "int32", "shape": ["N", 2]}
    assert (main([*command, "--force"]), len(onnx.load("out.onnx").graph.output)) == (1, 1)


def test_an_integer_that_the_new_float_type_rounds_fails():
    model = parse("g (int64[N] ids) => (int64[N] y) { y = Neg(ids) }")
    edited = surgery.edit(model, retype={"ids": "float16"}, samples={"ids": np.int64([7593])})
    assert edited.verdict == "failed" and any("significant bits" in each.message for each in edited.findings)
