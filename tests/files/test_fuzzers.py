import google.protobuf
import pytest
from fuzzers import fuzz


@pytest.mark.parametrize(("name", "count"), [("frames", 300), ("npz", 500), ("when", 1000), ("shape", 500)])
def test_readers_give_the_right_result_or_a_message(name, count):
    if name == "frames" and google.protobuf.__version__.startswith("6."):
        pytest.skip("protobuf 6 takes tags and lengths of over five bytes, which we and protobuf 7 refuse")
    counts, faults = fuzz(name, range(count))
    assert faults == {}
    assert counts["accepted"]
    assert counts["refused"]
