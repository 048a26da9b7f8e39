import copy
import json

import pytest
from paths import ROOT
from pinned import PINNED

import surgery
from surgery.cli import main
from surgery.rulekit import ANY, EXACT, Refusal, Why, rule
from surgery.runtime import CPU, CUDA, Runner
from surgery.targets import make_target
from surgery.targets.cuda import device
from surgery.targets.onnxruntime import kernels

EXPORTS = ROOT / "fixtures" / "exports"


def check(model, target="cuda:1.32", **options):
    return surgery.check(model, target=target, skip="all", **options)


def messages(report):
    return [finding.message for finding in report.findings if finding.rule == "memcpy"]


@pytest.mark.parametrize("name", PINNED)
def test_the_counts_are_the_real_providers(name):
    model, *counts = PINNED[name]
    report = check(model)
    assert list(report.memcpy.counts.values()) == counts
    assert report.ok


@pytest.mark.parametrize(("name", "counts"), {"gpt2_sdpa_op14": (7, 3), "t5_eager_op14": (7, 0)}.items())
def test_the_counts_of_exports(name, counts):
    memcpy = check(EXPORTS / f"{name}.onnx").memcpy
    assert (memcpy.unoptimized, memcpy.default) == counts


@pytest.mark.parametrize(
    ("name", "why", "words"),
    [
        ("size as data", "shape_arithmetic", "n from Cast on the CPU to the GPU for Mul"),
        ("input as a shape", "shape_arithmetic", "s to the CPU for Expand"),
        ("no kernel", "no_kernel", "Atan runs on the CPU"),
        ("no kernel for the type", "no_kernel_for_type", "for its types"),
        ("no kernel for the revision", "no_kernel_for_revision", "other opsets than 22"),
        ("attribute", "attribute", "these attributes"),
        ("local function", "no_kernel", "a to the CPU for local::F"),
    ],
)
def test_copies_are_grouped_by_cause(name, why, words):
    report = check(PINNED[name][0])
    assert {each.why for each in report.memcpy.copies} == {why}
    (message,) = messages(report)
    assert words in message


def test_control_flow_is_named_as_an_obstacle_to_capture():
    (message,) = messages(check(PINNED["condition from an input"][0]))
    assert "CUDA graph capture" in message and "If at y" in message


def test_an_older_release_has_its_own_kernels_and_opsets():
    model = copy.deepcopy(PINNED["size as a shape"][0])
    model.opset_import[0].version = 21
    memcpy = check(model, "cuda:1.21").memcpy
    assert "1.21" in memcpy.release and memcpy.estimate
    model.opset_import[0].version = 23
    result = surgery.fix(model, target="cuda:1.21", verify=False)
    assert result.model.opset_import[0].version <= 22


def test_a_node_with_only_a_cuda_kernel_is_legal_but_not_verified_on_the_cpu():
    model = PINNED["only on the device"][0]
    assert not surgery.check(model).ok
    result = surgery.fix(model, target="cuda")
    assert (result.ok, result.steps, result.verdict) == (True, [], "unchecked")


def test_rules_see_the_placement_only_with_a_device():
    seen = []

    @rule("look", root=ANY, effect=EXACT)
    def look(node, op):
        """Looks."""
        seen.append((node.op_type, op.off_device(node), op.placement().on_cpu.get(node), len(op.placement().copies)))
        raise Refusal("it only looks")

    check(PINNED["size as data"][0], "cpu", rules=[look])
    assert seen == []
    check(PINNED["size as data"][0], rules=[look])
    check(PINNED["no kernel"][0], rules=[look])
    assert {("Cast", None, Why.SHAPE_ARITHMETIC, 1), ("Atan", Why.NO_KERNEL, Why.NO_KERNEL, 2)} < set(seen)


def test_a_runtime_that_cannot_list_its_kernels_gets_the_shipped_ones(monkeypatch, tmp_path):
    monkeypatch.setattr(kernels, "_loaded", {})
    monkeypatch.setattr(kernels.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(device, "has_cuda_build", lambda: True)
    monkeypatch.setattr(Runner, "kernels", lambda self, provider: ("1.99.0", []))
    memcpy = check(PINNED["input as a shape"][0], "cuda").memcpy
    assert memcpy.unoptimized == 1 and memcpy.estimate


def test_the_installed_providers_own_kernels_get_the_shipped_host_slots(monkeypatch, tmp_path):
    monkeypatch.setattr(kernels, "_loaded", {})
    monkeypatch.setattr(kernels.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(device, "has_cuda_build", lambda: True)
    listed = {CPU: kernels.shipped_table(CPU, "1.32")["kernels"], CUDA: [("", "Expand", 13, 13, {})]}
    monkeypatch.setattr(Runner, "kernels", lambda self, provider: ("1.99.0", listed[provider]))
    memcpy = check(PINNED["input as a shape"][0], "cuda").memcpy  # Abs is now on the CPU, where Expand wants its result
    assert (memcpy.unoptimized, memcpy.release, memcpy.estimate) == (0, "1.99.0", "")


def test_an_unknown_target_lists_the_known_ones():
    with Runner() as runner, pytest.raises(surgery.UsageError, match=r"cpu, cuda, cuda:1\.21, cuda:1\.32"):
        make_target("cuda:1.5", None, (), runner)


def test_the_commands_give_the_counts(tmp_path, capsys):
    source = str(EXPORTS / "gpt2_sdpa_op14.onnx")
    assert main(["check", source, "--target", "cuda:1.32", "--skip", "all"]) == 0
    assert "Memcpy nodes: 7 with optimizations off, 3 by default" in capsys.readouterr().out
    assert main(["fix", source, "--target", "cuda:1.32", "--no-verify", "--json", "-o", str(tmp_path / "o.onnx")]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["memcpy_before"] == {"unoptimized": 7, "default": 3}
    assert document["memcpy"] == check(tmp_path / "o.onnx").memcpy.counts
    assert len(document["copies"]) == document["memcpy"]["unoptimized"] < 7
