import numpy as np
import onnx_ir as ir
import pytest
from learners import linear

import surgery
from surgery.training.data import DataForm


def test_the_files_of_a_folder_must_agree_on_a_scalar(tmp_path):
    form = DataForm([ir.val("x", ir.DataType.FLOAT, ["N"]), ir.val("a/é", ir.DataType.FLOAT, [])])
    np.savez(tmp_path / "1.npz", x=np.int32([1]), **{"a/é": 0.5})
    np.savez_compressed(tmp_path / "2.npz", x=[2.0, 3.0], **{"a/é": [0.5]})
    assert {name: array.tolist() for name, array in form.read(tmp_path).items()} == {"x": [1, 2, 3], "a/é": 0.5}
    np.savez(tmp_path / "3.npz", x=[4.0], **{"a/é": 2})
    with pytest.raises(surgery.SampleError, match="different values"):
        form.read(tmp_path)


@pytest.mark.parametrize(("loss", "option"), [("mse", "class_axis"), ("y", "ignore_label")])
def test_options_for_classes_need_cross_entropy(loss, option):
    with pytest.raises(surgery.UsageError, match=f"--{option.replace('_', '-')} is only for --loss cross-entropy"):
        surgery.grad(linear(), loss=loss, **{option: 1})
