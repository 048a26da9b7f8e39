"""Remove the copies between host and device that onnxruntime's CUDA or WebGPU provider would add."""

ORDER = """
    ones-like-sizes cuda-operator cuda-type cuda-sequence cuda-function size-on-device cuda-bias cuda-arithmetic
    cuda-opset size-as-data int32-on-device
"""
