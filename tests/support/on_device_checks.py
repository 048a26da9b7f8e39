"""Small graphs on the real onnxruntime-training."""

from harness import parse

import surgery


def fixed(text, opset=17, **options):
    """Every float initializer whose name starts with w is trained."""
    return surgery.fix(parse(text, opset), target="ort-training", train="w*", **options)


def assert_repaired(text, fault, opset=17):
    """The runtime has the fault, `check` foresees its kind, and `fix` cures it. `fault` is "fails" or "wrong"."""
    as_it_is = " ".join(finding.message for finding in fixed(text, opset, skip="all").findings)
    assert {"fails": "onnxruntime-training fails", "wrong": "gradients wrong"}[fault] in as_it_is, as_it_is
    foreseen = surgery.check(parse(text, opset), target="ort-training", train="w*").findings
    assert {"fails": "error", "wrong": "warning"}[fault] == foreseen[0].severity, foreseen
    return assert_trains(text, opset)


def assert_trains(text, opset=17):
    result = fixed(text, opset)
    assert (result.verdict, result.dropped, result.ok) == ("passed", [], True), result.findings
    assert "gradients equal our own" in result.checked[-1]
    return result
