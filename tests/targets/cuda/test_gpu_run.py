"""The run on a GPU, with the CPU provider in its place."""

import numpy as np
import pytest
from pinned import between

import surgery
from surgery.runtime import Backend, Failure, Runner, gpu

MODEL = between("c = Identity(a) b = Atan(c)")


@pytest.fixture
def fix_with_gpu(monkeypatch):
    def fix(spoil=lambda model, y: y, counts=(2, 2), **options):
        """`spoil` changes what the GPU computes."""
        load, run = Runner.load, Runner.run

        def load_on_cpu(self, model, backend=Backend.PLAIN, threads=0):
            return load(self, model, Backend.OPTIMIZED if backend is Backend.CUDA else backend, threads)

        def run_spoilt(self, model, feeds, backend=Backend.PLAIN, threads=0):
            outcomes = run(self, model, feeds, backend, threads)
            return [{"y": spoil(model, each["y"])} for each in outcomes] if backend is Backend.CUDA else outcomes

        monkeypatch.setattr(gpu, "has_cuda_build", lambda: True)
        monkeypatch.setattr(Runner, "load", load_on_cpu)
        monkeypatch.setattr(Runner, "run", run_spoilt)
        monkeypatch.setattr(Runner, "count_copies", lambda self, model, provider: counts)
        result = surgery.fix(MODEL, target="cuda", skip="all", rules="identity", **options)
        said = [*result.checked, *(finding.message for finding in result.findings if finding.rule == "verify")]
        return result.verdict, " ".join(said)

    return fix


def wrong_with(*sizes):
    return lambda model, y: y + 1 if len(model.graph.node) in sizes else y


def test_without_a_gpu_the_verdict_says_what_was_not_done(monkeypatch):
    monkeypatch.setattr(gpu, "has_cuda_build", lambda: False)
    result = surgery.fix(MODEL, target="cuda")
    assert result.verdict == "passed"
    assert "Placement was predicted" in result.checked[-2] and "on the CPU only" in result.checked[-1]


def test_a_gpu_confirms_counts_and_outputs(fix_with_gpu):
    x = np.float32([1, 2])
    verdict, said = fix_with_gpu(samples={"x": x, "y": np.arctan(x)})
    assert verdict == "passed"
    assert all(words in said for words in ("as predicted", "gives the CPU's outputs", "gives the expected outputs"))


def test_another_count_is_a_warning(fix_with_gpu):
    verdict, said = fix_with_gpu(counts=(3, 2))
    assert verdict == "passed" and "where 2 and 2 were predicted" in said


def test_a_result_that_the_provider_refuses_fails(fix_with_gpu):
    verdict, said = fix_with_gpu(counts=Failure("no such kernel", at_load=True))
    assert verdict == "failed" and "no such kernel" in said


def test_a_result_that_is_wrong_on_the_gpu_fails(fix_with_gpu):
    verdict, said = fix_with_gpu(wrong_with(3))
    assert verdict == "failed" and "the result misses the CPU's outputs" in said


def test_a_fault_that_the_original_shares_is_a_warning(fix_with_gpu):
    verdict, said = fix_with_gpu(wrong_with(3, 4))
    assert verdict == "passed" and "alike" in said


def test_a_provider_that_computes_nothing_only_counts(fix_with_gpu):
    verdict, said = fix_with_gpu(lambda model, y: y * 0)
    assert verdict == "passed" and "as predicted" in said and "on the CPU only" in said
