"""Fix one export, and say what came of it. The comparison shares no code with the product's own."""

import traceback

import numpy as np
import onnxruntime as ort

import surgery

from .exporting import outputs_of

TOLERANCE = 2e-4
LEVELS = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_ALL


def judge(case, mode, path, evidence):
    """The outcome, and lines that explain it."""
    module = case.module()
    samples = [
        ({name: x.numpy() for name, x in zip(case.inputs, inputs, strict=True)}, outputs_of(module, inputs))
        for inputs in case.feeds()
    ]
    try:
        result = surgery.fix(path, **_request(case, mode), **_evidence(evidence, module, samples))
    except Exception:
        return "WRONG", [traceback.format_exc()]
    before = _states(str(path), samples)
    after = _states(result.model.SerializeToString(), samples) if result.ok else set()
    outcome = _outcome(result, before, after)
    if outcome == "WRONG" and evidence == "alone" and mode in case.invisible:
        return "invisible", [case.invisible[mode]]
    findings = [f"{finding.rule}: {finding.message}" for finding in result.findings]
    return outcome, [f"{result.verdict}; its runs are {' or '.join(sorted(after)) or 'none'}", *findings]


def _request(case, mode):
    if mode == "dyn":
        return {"dynamic": True}
    return {"shapes": [f"{name}={','.join(map(str, axes))}" for name, (_, *axes) in case.inputs.items()]}


def _evidence(kind, module, samples):
    if kind != "reference":
        return {"samples": [inputs | outputs for inputs, outputs in samples[:2]]} if kind == "samples" else {}
    unseen = [[x.shape for x in inputs.values()] for inputs, _ in samples[2:]]

    def hold_back(_, inputs):
        if [x.shape for x in inputs] in unseen:
            raise ValueError("the benchmark keeps this size for itself")

    module.register_forward_pre_hook(hold_back)
    return {"reference": module}


def _outcome(result, before, after):
    passed = result.ok and result.verdict == "passed"
    if not passed and before == {"right"} and after <= before:
        return "needless"
    if after <= {"right"}:
        return "right" if after else "refused"
    if "wrong" not in after and any(finding.rule == "limit" for finding in result.findings):
        return "limited"
    return "WRONG" if passed else "doubted"


def _states(model, samples):
    """Which of right, wrong and failing occur, with optimizations off and on."""
    states = set()
    for level in LEVELS:
        options = ort.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads, options.log_severity_level = level, 1, 4
        try:
            session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception:
            return {"failing"}
        states |= {_state(session, *sample) for sample in samples}
    return states


def _state(session, inputs, wanted):
    try:
        got = session.run(list(wanted), {each.name: inputs[each.name] for each in session.get_inputs()})
    except Exception:
        return "failing"
    return "right" if all(map(_is_close, got, wanted.values())) else "wrong"


def _is_close(got, wanted):
    """The exporter may have widened a float output, and a fix keeps its type."""
    if got.shape != wanted.shape or (got.dtype != wanted.dtype and not got.dtype.kind == wanted.dtype.kind == "f"):
        return False
    if wanted.dtype.kind != "f":
        return np.array_equal(got, wanted)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.01)
    return np.allclose(got, wanted, rtol=0, atol=TOLERANCE * scale, equal_nan=True)
