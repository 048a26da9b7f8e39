import numpy as np
import pytest

from surgery.verify.difference import Tolerance, differences


@pytest.mark.parametrize("place", [0, 20_000, -1])
@pytest.mark.parametrize("error", [0.01, np.nan])
def test_one_wrong_number_is_found_in_any_piece_of_a_large_output(place, error):
    wanted = np.ones(50_000, np.float32)
    got = wanted + np.float32(1e-6)
    assert not differences({"y": got}, {"y": wanted}, Tolerance())
    got[place] += error
    assert differences({"y": got}, {"y": wanted}, Tolerance())
