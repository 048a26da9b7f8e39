import pytest
from gradients import refusal
from single_nodes import check, graph

TAKE = "a = SequenceAt(s, first)\n b = SequenceAt(s, last)\n c = Concat<axis=-1>(a, b, a)\n y = Neg(c)"


@pytest.mark.parametrize(
    ("split", "constants"),
    [("<axis=-1>(x)", ""), ("<axis=1, keepdims=0>(x)", ""), ("<axis=1>(x, n)", "n:2"), ("<axis=1>(x, n)", "n=1,2,2")],
)
def test_pieces(split, constants):
    check("float[N,5] x", f"s = SplitToSequence{split}\n {TAKE}", f"first:1 last:-1 {constants}")


def test_a_position_from_run_time():
    body = "s = SplitToSequence(x, n)\n y = SequenceAt(s, i)"
    check("float[N,M] x, int32 i", body, "n:3", given=[{"i": 0}, {"i": -1}])


@pytest.mark.parametrize(
    "use",
    ["ConcatFromSequence<axis=0>(t)", "ConcatFromSequence<axis=-1, new_axis=1>(t)", "SequenceAt(t, at)"],
)
def test_joins(use):
    body = f"s = SequenceConstruct(x, z)\n t = SequenceInsert(s, x, at)\n y = {use}"
    check("float[N,2] x, float[N,2] z", body, "at:-1")


def test_other_sequences_are_refused():
    body = "s = SplitToSequence(x)\n t = SequenceErase(s)\n y = ConcatFromSequence<axis=0>(t)"
    assert "its sequence comes from SequenceErase" in refusal(graph("float[N,2] x", body))


def test_a_sequence_that_enters_a_branch_is_refused():
    body = """s = SplitToSequence(x)
        y = If(c) <then_branch = a () => (float[] p) { p = SequenceAt(s, first) },
                   else_branch = b () => (float[] q) { q = SequenceAt(s, last) }>"""
    assert "a sequence passes into it" in refusal(graph("float[3,2] x, bool c", body, "first:0 last:1"))
