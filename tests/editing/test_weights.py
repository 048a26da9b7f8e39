import numpy as np
import onnx
import pytest
from harness import parse, run

import surgery

X = {"x": np.float32([1, 1])}


def net(stored, nodes="a = Mul(x, w)  y = Add(a, b)"):
    return parse(f"g (float[2] x) => (float[2] y) <{stored}> {{ {nodes} }}")


OURS = net("float[2] w = {1, 1}, float[2] b = {0, 0}")


def test_where_the_graphs_agree_the_donor_is_the_reference():
    result = surgery.edit(OURS, weights=net("float[2] w = {2, 3}, float[2] b = {1, 1}"), rename="y=out", strict=True)
    assert (result.ok, result.weights.taken) == (True, ["w", "b"])
    assert result.checked[1].startswith("Compared with the donor")
    assert run(result.model, X)[0].tolist() == [3, 4]


def test_where_they_differ_it_says_what_was_not_taken():
    result = surgery.edit(OURS, weights=net("float[2] w = {2, 3}, float[2] c = {9, 9}", "a = Sub(x, w)  y = Add(a, c)"))
    assert result.to_json()["weights"] == {"taken": ["w"], "kept": ["b"], "tied": [], "unused": ["c"]}
    assert (result.verdict, [finding.severity for finding in result.findings]) == ("passed", ["warning", "info"])
    assert "not compared with the donor's" in result.checked[1]
    assert run(result.model, X)[0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ("float[2] w = {2, 3}, float[1] b = {1}", r"b is float32\[1\] there and float32\[2\] here"),
        ("double[2] w = {2, 3}, float[2] b = {1, 1}", r"w is float64\[2\] there"),
    ],
)
def test_a_weight_that_does_not_fit_is_an_error(stored, message):
    with pytest.raises(surgery.UsageError, match=message):
        surgery.edit(OURS, weights=net(stored))


def test_a_misfit_that_is_cut_away_does_not_count():
    result = surgery.edit(OURS, weights=net("float[2] w = {2, 3}, float[1] b = {1}"), outputs="a")
    assert result.checked[1].startswith("Compared with the donor")


def test_parameters_that_were_stored_once_part():
    ours = net("float[2] w = {1, 1}", "b = Identity(w)  a = Mul(x, w)  y = Add(a, b)")
    result = surgery.edit(ours, weights=net("float[2] w = {2, 3}, float[2] b = {5, 5}"))
    assert (result.verdict, run(result.model, X)[0].tolist()) == ("passed", [7, 8])
    assert run(surgery.edit(OURS, weights=ours).model, X)[0].tolist() == [2, 2]


def test_an_alias_that_the_donor_lacks_follows_its_source():
    ours = net("float[2] w = {1, 1}", "b = Identity(w)  a = Mul(x, w)  y = Add(a, b)")
    result = surgery.edit(ours, weights=net("float[2] w = {2, 3}", "a = Mul(x, w)  y = Add(a, w)"))
    assert (result.weights.kept, result.weights.tied, run(result.model, X)[0].tolist()) == ([], ["b"], [4, 6])


def test_a_serial_number_is_no_name_for_another_layer():
    stored = "float[2] w = {%d, 1}, float[2] val_1 = {%d, 1}"
    ours = net(stored % (1, 1), "a = Mul(x, w)  y = Mul(a, val_1)")
    result = surgery.edit(ours, weights=net(stored % (2, 2), "a = Mul(x, val_1)  y = Mul(a, w)"))
    assert (result.weights.taken, result.weights.kept) == (["w"], ["val_1"])


def test_a_donor_with_nan_fails():
    assert surgery.edit(OURS, weights=net("float[2] w = {nan, 3}, float[2] b = {1, 1}")).verdict == "failed"


def test_the_donors_data_stays_on_disk_and_is_spared(tmp_path):
    def save(name, number):
        model = parse("g (float[300] x) => (float[300] y) { y = Mul(x, w) }")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(300, number, np.float32), "w"))
        onnx.save(model, tmp_path / name, save_as_external_data=number == 2, location="out.onnx.data")
        return tmp_path / name

    result = surgery.edit(save("ours.onnx", 1), weights=save("donor.onnx", 2))
    result.save(tmp_path / "out.onnx")
    for name in ("out.onnx", "donor.onnx"):
        assert set(onnx.numpy_helper.to_array(onnx.load(tmp_path / name).graph.initializer[0])) == {2}
    assert (tmp_path / "out.onnx.1.data").exists()
