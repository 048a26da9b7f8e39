"""On an older onnxruntime, skips what that release cannot show. On the current one it skips nothing."""

import onnxruntime
import pytest
from releases import IS_OLDER, reason_to_skip


def pytest_runtest_setup(item):
    if reason := reason_to_skip(item.nodeid):
        pytest.skip(f"onnxruntime {onnxruntime.__version__} {reason}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if IS_OLDER and "official support for domain" in str(error):
            pytest.skip(f"onnxruntime {onnxruntime.__version__} lacks the opset")
        raise
