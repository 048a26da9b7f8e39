"""Runs on a second worker, and in pieces. The bounds on size are lowered, so that small models take those paths."""

import threading
from collections import defaultdict

import numpy as np
import onnx
import pytest
from harness import parse

import surgery
from surgery import processes
from surgery.files import Sample, load
from surgery.rulekit import EXACT, rule
from surgery.runtime import Backend, Failure, Runner, pieces, runner, weight_bytes
from surgery.verify import Seeds, Snapshot

LAYERS = """g (float[N,32] x, bool c) => (float[N,32] y, float[N,32] a, float[32,32] t)
    <float[32,32] u = ?, float[32,32] v = ?, float[32,32] w = ?, int64 zero = {0}> {
    t = Transpose(w)  i = Identity(x)  a = MatMul(i, u)  s = SequenceConstruct(a, x)  e = SequenceAt(s, zero)
    r = Relu(a)  b = MatMul(r, v)  d = MatMul(b, t)
    y = If(c) <then_branch = p () => (float[N,32] o) { o = Add(d, a) },
               else_branch = q () => (float[N,32] n) { n = Sub(d, e) }> }"""
FEEDS = [{"x": np.ones((rows, 32), np.float32), "c": np.array(rows > 1)} for rows in (1, 3)]


def layers(text=LAYERS):
    model = parse(text)
    for tensor in model.graph.initializer:  # only raw data is kept out of a frozen model
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    return model


@rule("relu-to-abs", root="Relu", effect=EXACT)
def wrong(node, op):
    """Not the same."""
    return op.Abs(node.inputs[0])


@pytest.fixture
def loads(monkeypatch):
    """The thread and the bytes of weights of each load."""
    seen, real = [], Runner.load

    def watched(self, model, *rest):
        seen.append((threading.current_thread() is threading.main_thread(), weight_bytes(model)))
        return real(self, model, *rest)

    monkeypatch.setattr(Runner, "load", watched)
    return seen


def in_pieces(monkeypatch):
    monkeypatch.setattr(runner, "MOST_AT_ONCE", 8000)
    monkeypatch.setattr(pieces, "_PIECE", 5000)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_pieces_give_what_the_whole_gives(is_sorted, monkeypatch, loads):
    with Runner() as own:
        proto = own.stage.freeze(load(layers()).model)
        feeds = [*FEEDS, {"x": np.ones((1, 5), np.float32), "c": np.array(True)}]
        *wanted, _ = own.run(proto, feeds)
        if not is_sorted:
            proto.graph.node.reverse()
        in_pieces(monkeypatch)
        *got, bad = own.run(proto, feeds, Backend.PLAIN)
    np.testing.assert_equal(got, wanted)
    assert isinstance(bad, Failure)
    assert len(loads) == 4 and max(size for _, size in loads[1:]) < loads[0][1]


def test_a_model_is_verified_in_pieces_and_a_wrong_rule_still_goes(monkeypatch):
    in_pieces(monkeypatch)
    result = surgery.fix(layers(), rules=[wrong])
    assert (result.verdict, result.dropped) == ("passed", ["relu-to-abs"])
    assert any("ran in pieces" in line for line in result.checked)


WEIGHTS = "<float[32,32] u = ?, float[32,32] v = ?, float[32,32] w = ?>"
PRODUCTS = "a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, w)"


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        ("int64[N,32] y", PRODUCTS),
        ("float[N,32] y, float[N,32] z", f"o = Optional(x)  {PRODUCTS}  z = OptionalGetElement(o)"),
        (
            "float[N,32] y, seq(int64[2]) z",
            f"n = Shape(x)  s = SequenceConstruct(n)  e = SequenceErase(s)  {PRODUCTS}  z = SequenceInsert(e, n)",
        ),
    ],
)
def test_types_hold_in_pieces_as_in_the_whole(outputs, nodes, monkeypatch):
    model = layers(f"g (float[N,32] x) => ({outputs}) {WEIGHTS} {{ {nodes} }}")
    whole = surgery.fix(model, skip="fold")
    in_pieces(monkeypatch)
    cut = surgery.fix(model, skip="fold")
    assert (cut.verdict, cut.dropped, cut.model) == (whole.verdict, [], whole.model) and cut.ok


def test_a_sequence_of_unequal_items_is_a_sample_like_any():
    first, second = (
        parse(f"g (seq(float[N]) s) => (y) {{ c = ConcatFromSequence<axis=0>(s)  y = {name}(c) }}")
        for name in ("Relu", "Abs")
    )
    sample = {"s": [-np.ones(2, np.float32), np.ones(3, np.float32)]}
    assert surgery.compare(first, second, samples=[sample]).verdict == "failed"


def test_a_second_worker_changes_no_result(monkeypatch, loads):
    alone = surgery.fix(layers(), rules=[wrong])
    assert all(is_main for is_main, _ in loads)
    monkeypatch.setattr(runner, "_WORTH_A_WORKER", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    helped = surgery.fix(layers(), rules=[wrong])
    assert sum(not is_main for is_main, _ in loads) >= 2
    assert (helped.to_json(), helped.model) == (alone.to_json(), alone.model)


def test_leaving_the_runner_ends_a_run_that_nobody_waits_for(monkeypatch):
    monkeypatch.setattr(runner, "_WORTH_A_WORKER", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    endless = """g (bool go) => (bool y) { y = Loop("", go, go) <
        body = b (int64 i, bool c, bool v) => (bool d, bool w) { d = Identity(c)  w = Not(v) }> }"""
    before = threading.active_count()
    with Runner(time_limit=1e5) as own:
        assert own.run_ahead(own.stage.freeze(load(parse(endless)).model), [{"go": np.array(True)}] * 2, Backend.PLAIN)
    assert threading.active_count() <= before + 1  # a timer may still be ending


def test_the_models_of_a_folder_are_fixed_side_by_side_with_the_same_results(tmp_path, monkeypatch, loads):
    for name in "abc":
        onnx.save(layers(), tmp_path / f"{name}.onnx")
    in_turn = surgery.fix_all(tmp_path)
    loads.clear()
    monkeypatch.setattr("surgery.bundles.command._FEWEST_BYTES", 0)
    assert surgery.fix_all(tmp_path).to_json() == in_turn.to_json()
    assert loads and not any(is_main for is_main, _ in loads)


@pytest.mark.parametrize(
    ("inputs", "rows"), [("float[N,3,224,224] x", [3, 1, 1]), ("float[N,3,H,W] x", [1, 3, 1, 2, 4])]
)
def test_a_heavy_model_with_large_fixed_rows_gets_few_of_them(inputs, rows):
    model = parse(f"g ({inputs}) => (y) {{ y = Conv(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((1 << 21, 3, 1, 1), np.float32), "w"))
    samples = next(surgery.verify.generate(load(model).model, [surgery.files.Sample("", {})]))
    assert [len(sample.inputs["x"]) for sample in samples] == rows


@pytest.mark.parametrize(("operator", "runs"), [("Neg", 2), ("RandomUniformLike", 4)])
def test_equal_inputs_are_run_once_unless_the_model_draws_numbers(monkeypatch, operator, runs):
    real, feeds = Runner.run, []
    monkeypatch.setattr(
        Runner, "run", lambda self, model, fed, *rest: feeds.extend(fed) or real(self, model, fed, *rest)
    )
    model = load(parse(f"g (float[N] x) => (float[N] y) {{ y = {operator}(x) }}")).model
    ones, twin, longer = (Sample("", {"x": np.ones(size, np.float32)}) for size in (2, 2, 3))
    with Runner() as own:
        snapshot = Snapshot(model, own, Seeds())
        outcomes = [*snapshot.run([ones]), *snapshot.run([longer, twin, longer])]
    assert [outcome["y"].shape for outcome in outcomes] == [(2,), (3,), (2,), (3,)]
    assert len(feeds) == runs


def test_workers_that_were_started_early_are_the_ones_that_runners_get(monkeypatch):
    monkeypatch.setattr(processes.worker, "_idle", defaultdict(list))
    processes.start_workers(1)
    processes.start_workers(2)
    workers = [processes.borrow_worker() for _ in range(3)]
    assert [worker.is_running for worker in workers] == [True, True, False]
    for worker in workers:
        worker.stop()


@pytest.mark.parametrize("rules", [[], [wrong]])
def test_a_second_worker_changes_no_result_where_a_batch_is_freed(monkeypatch, loads, rules):
    traced = """g (float[1,2,16] x) => (float[1,32] y) <float[32,32] w = ?, int64[2] flat = {1, 32}> {
        i = Identity(x)  f = Reshape(i, flat)  r = Relu(f)  y = MatMul(r, w) }"""
    alone = surgery.fix(layers(traced), shapes=["x=batch,2,16"], rules=rules)
    monkeypatch.setattr(runner, "_WORTH_A_WORKER", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    helped = surgery.fix(layers(traced), shapes=["x=batch,2,16"], rules=rules)
    assert sum(not is_main for is_main, _ in loads) >= 3
    assert (helped.to_json(), helped.model) == (alone.to_json(), alone.model)
    assert (helped.verdict, helped.dropped) == ("passed", [each.id for each in rules])


def test_all_plain_runs_of_a_verification_have_one_number_of_threads(monkeypatch):
    """Otherwise an exact step would seem to change the last bits."""
    real, threads = Runner.settings, set()

    def watched(self, optimize, count=0):
        threads.update([] if optimize else [count])
        return real(self, optimize, count)

    surgery.fix(layers())  # asks for the kernels, on one thread
    monkeypatch.setattr(Runner, "settings", watched)
    monkeypatch.setattr(runner, "_WORTH_A_WORKER", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 6)
    assert surgery.fix(layers(), skip=["fold"]).verdict == "passed"
    assert threads == {3}
