"""The forms in which transformers' models are traced: caches, masks, and padding under an `if`."""

import numpy as np
import pytest
from harness import assert_close, run
from paths import ROOT
from tracing import assert_acts_like, trace, weight

import surgery
from surgery.testing import parse

CASES = ROOT / "tests" / "rules" / "dynamic"
DECODER = """
g (float[1,{new},4] x, float[1,{total}] attention_mask, float[1,{past},4] past_key)
  => (float[1,{new},4] y, float[1,{total},4] present)
  <int64[1,1,1] rows = {{0}}, int64[1,1,{total}] keys = {{{keys}}}, int64[1,{new},1] queries = {{{queries}}},
   float low = {{-1000}}> {{
  present = Concat<axis = 1>(past_key, x)
  width = Shape<start = 1>(attention_mask)
  flat = Flatten<axis = 2>(attention_mask)
  offsets = Mul(rows, width)
  indices = Add(keys, offsets)
  taken = Gather(flat, indices)
  shape = Shape(indices)
  kept = Reshape(taken, shape)
  is_token = Cast<to = 9>(kept)
  is_earlier = LessOrEqual(keys, queries)
  is_seen = And({causal}, is_token)
  turned = Transpose<perm = [0, 2, 1]>(present)
  scores = MatMul(x, turned)
  masked = Where(is_seen, scores, low)
  weights = Softmax(masked)
  y = MatMul(weights, present)
}}
"""


def decoder(new, past=7, causal="is_earlier"):
    keys, queries = (", ".join(map(str, range(start, past + new))) for start in (0, past))
    return parse(DECODER.format(new=new, past=past, total=past + new, keys=keys, queries=queries, causal=causal))


def attend(x, mask, cache):
    present, past = np.concatenate([cache, x], 1), cache.shape[1]
    assert mask.shape[1] == present.shape[1]
    is_seen = np.tri(x.shape[1], present.shape[1], past, bool) & (mask[:, None] != 0)
    scores = np.where(is_seen, x @ present.transpose(0, 2, 1), np.float32(-1000))
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ present, present


def freed(total, new="seq"):
    return [f"x=batch,{new},4", f"attention_mask=batch,{total}", "past_key=batch,past,4"]


@pytest.mark.parametrize(
    ("new", "causal", "total"),
    [
        (5, "is_earlier", "past + seq"),
        (5, "is_earlier", "total"),
        (1, "is_earlier", "past+seq"),
        (1, "is_token", "total"),
    ],
)
def test_a_static_decoder_takes_any_batch_cache_and_new_tokens(new, causal, total):
    model = surgery.fix(decoder(new, causal=causal), shapes=freed(total), verify=False).model
    mask = np.ones((3, 6), np.float32)
    mask[1, 1] = 0
    feed = {"x": weight(0, 3, 4, 4), "attention_mask": mask, "past_key": weight(1, 3, 2, 4)}
    assert_close(run(model, feed), attend(*feed.values()))


@pytest.mark.parametrize(("new", "total"), [("seq", "past+seq"), ("seq", "total"), (1, "past+1")])
def test_a_reference_gets_masks_that_span_the_cache(new, total):
    refused = []

    def reference(x, mask, cache):
        refused.extend([mask.shape] * (mask.shape[1] != x.shape[1] + cache.shape[1]))
        return attend(x, mask, cache)

    result = surgery.fix(decoder(1), shapes=freed(total, new), reference=reference)
    assert (result.verdict, refused) == ("passed", [])
    lengths = [value.type.tensor_type.shape.dim[1].dim_param for value in result.model.graph.input]
    assert lengths[1] == total
    if "+" in total:
        assert result.model.graph.output[1].type.tensor_type.shape.dim[1].dim_param == total


@pytest.mark.parametrize(
    ("total", "words"),
    [("past+length", "an axis that is named length"), ("past+1", "is 12, but past\\+1 is 8"), ("past+", "neither")],
)
def test_a_sum_must_add_up(total, words):
    with pytest.raises(surgery.UsageError, match=words):
        surgery.fix(decoder(5), shapes=freed(total))


def first_case(rule):
    return parse((CASES / f"{rule}.onnxtxt").read_text().split("\n\n")[0].partition("\n")[2])


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_blocks_are_padded_where_a_crop_shows_that_the_model_does():
    def reference(x):
        return softmax(np.pad(x, (0, -len(x) % 4)).reshape(-1, 4)).ravel()[: len(x)]

    assert surgery.fix(first_case("missing-block-padding"), dynamic=True).verdict == "unchecked"
    result = surgery.fix(first_case("missing-block-padding"), dynamic=True, reference=reference)
    assert (result.verdict, result.findings) == ("passed", [])


def test_windows_are_cropped_and_patches_padded():
    def even(x):
        return np.pad(x, [(0, size % 2) for size in x.shape]).reshape(-(-len(x) // 2), 2, -1, 2)

    model, x = surgery.fix(first_case("missing-patch-padding"), dynamic=True).model, weight(0, 1, 1, 9, 5)
    patches = np.einsum("hiwj,ij->hw", even(x[0, 0]), np.float32([[1, 2], [3, 4]]))
    assert_close(run(model, {"x": x}), [softmax(even(patches)).reshape(6, 4)[:5, :3].reshape(1, -1)])


def test_a_baked_batch_beside_an_open_entry_follows_the_batch():
    def module(op, batch, seq):
        return op.Softmax(op.Reshape("x", [batch, -1]))

    result = surgery.fix(trace(module, 2, 5, dynamic=True), dynamic=True)
    assert result.verdict == "unchecked"
    assert_acts_like(result.model, module)


@pytest.mark.parametrize(
    "module",
    [
        lambda op, batch, seq: op.MatMul(op.Relu(op.Reshape("x", [0, -1, 8])), weight(0, 8, 2)),
        lambda op, batch, seq: op.Reshape(op.Relu(op.Reshape("x", [2, -1])), op.Shape("x")),
        lambda op, batch, seq: op.Softmax(op.Reshape("x", [-1, 2])),
    ],
    ids=["weights", "undone", "within a fixed axis"],
)
def test_an_open_reshape_is_not_doubted_where_the_graph_settles_it(module):
    result = surgery.fix(trace(module, 2, 6, dynamic=True), dynamic=True, verify=False)
    assert not [finding for finding in result.findings if finding.rule == "guess"]


@pytest.mark.parametrize(("seq", "width"), [(12, lambda seq: seq // 3), (4, lambda seq: 4)])
def test_a_static_split_beside_an_open_entry_is_a_guess_that_a_reference_settles(seq, width):
    def module(op, batch, seq):
        return op.ReduceMax(op.Reshape("x", [batch, -1, width(seq), 4]), [2])

    def reference(x):
        return x.reshape(len(x), -1, width(x.shape[1]), 4).max(2, keepdims=True)

    options = {"shapes": ["x=batch,seq,4"]}
    assert surgery.fix(trace(module, 2, seq), **options).verdict == "unchecked"
    assert_acts_like(surgery.fix(trace(module, 2, seq), reference=reference, **options).model, module, [(3, 24)])
