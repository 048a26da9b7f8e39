"""Real exports: nearly every size is derived, and every claim holds."""

import contextlib
import itertools

import onnx
import pytest
from claims import Analysis, ones
from paths import ROOT

EXPORTS = ROOT / "fixtures" / "exports"


@pytest.mark.parametrize(
    "name", ["gpt2_sdpa_op14", "llama.dynamo", "modernbert.ts", "rnn.ts_dyn_b2s5", "t5_eager_op14"]
)
def test_export(name):
    analysis = Analysis(onnx.load(EXPORTS / f"{name}.onnx"))
    assert analysis.coverage() >= 0.99
    assert all(analysis[value].dtype is not None for value in analysis.computed)
    axes = dict.fromkeys(dim.value for v in analysis.model.graph.inputs for dim in v.shape if not isinstance(dim, int))
    run = analysis.runner()
    for sizes in ((1, 6, 1), (2, 5, 3), (3, 11, 7)):
        assert analysis.refuted(run(ones(analysis.model, dict(zip(axes, sizes, strict=False))))) == []


def test_claims_hold_when_axes_of_one_name_differ():
    analysis = Analysis(onnx.load(EXPORTS / "modernbert.ts.onnx"))
    axes = [(value.name, axis) for value in analysis.model.graph.inputs for axis in range(2)]
    run, runs = analysis.runner(), []
    for sizes in itertools.product((1, 3), repeat=len(axes)):
        with contextlib.suppress(Exception):  # onnxruntime's errors share no other base.
            runs.append(run(ones(analysis.model, dict(zip(axes, sizes, strict=True)))))
    assert len(runs) > 4
    assert [line for values in runs for line in analysis.refuted(values)] == []
