"""A case's ONNX file, which is exported again only when the case has changed."""

import hashlib
import inspect
import logging
import warnings

import torch

warnings.filterwarnings("ignore")  # the modules bake sizes in on purpose
logging.getLogger("torch.onnx").setLevel(logging.ERROR)
torch.set_num_threads(1)
torch.backends.mha.set_fastpath_enabled(False)


def exported(case, mode, folder):
    module, traced = case.module(), case.feeds()[0]
    weights = [float(tensor.sum()) for tensor in module.state_dict().values()]
    recipe = inspect.getsource(case.function), case.inputs, case.sizes[0], str(module), weights, torch.__version__
    path = folder / f"{case.name}.{mode}.{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        names = {"input_names": list(case.inputs), "output_names": list(outputs_of(module, traced))}
        torch.onnx.export(module, traced, partial := path.with_suffix(".part"), **names, **_options(case, mode))
        partial.replace(path)
    return path


def _options(case, mode):
    if mode == "dynamo":
        return {"dynamo": True, "external_data": False, "verbose": False}
    named = {
        name: {index: axis for index, axis in enumerate(axes) if isinstance(axis, str)}
        for name, (_, *axes) in case.inputs.items()
    }
    return {"dynamo": False, "opset_version": 18, "dynamic_axes": named if mode == "dyn" else None}


def outputs_of(module, inputs):
    with torch.no_grad():
        outputs = module(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return {f"y{index}": output.detach().numpy() for index, output in enumerate(outputs)}
