"""Fix seeded random graphs without verification, and hold each result to the original.

python tests/support/random_graphs.py FIRST COUNT   try those seeds; print each fault, and how often each rule fired
python tests/support/random_graphs.py SEED          print that model before and after
"""

import itertools
import sys
from collections import Counter

import numpy as np
import onnx
from harness import interface
from onnx import helper
from random_growth import SIZES, Scope, Unfit, Value, run
from random_operators import Operators

import surgery

# A random constant may well look like a traced size.
SUSPICIONS = {"verify", *(rule.id for rule in surgery.rules("dynamic"))}


class Maker(Operators):
    """Adds the operators that have bodies."""

    def body(self, values, names, takes_weights=True):
        """Grow a scope that sees `values`, and return it with a float32 vector that it makes."""
        outer, self.scope = self.scope, Scope(list(values), takes_weights and self.ir > 3, names)
        self.depth += 1
        try:
            self.scope.takes_weights &= outer.takes_weights
            self.grow(self.pick(1, 3, 5))
            return self.scope, self.op("Reshape", self.op("Cast", self.any(), to=1), self.constant([-1]))
        finally:
            self.scope, self.depth = outer, self.depth - 1

    def make_if(self, x):
        if self.depth > 1:
            return
        seen, bodies, count = list(self.scope.values), [], self.pick(1, 1, 2)
        total = self.op("Cast", self.op("Size", x), to=1)
        condition = self.op("Less", total, self.constant(self.pick(-1, 5, 9), "float32"))
        if self.chance(0.4):
            condition = self.pick(self.constant(self.chance(0.5), "bool"), self.op("Cast", self.size(x), to=9))
        first = 1000 * (self.depth + 1)  # so that siblings share names
        for _ in range(2):
            scope, y = self.body(seen, itertools.count(first))
            outputs = [y]
            if count > 1:  # the rules are tempted to return one value twice, which onnxruntime gets wrong
                outputs.append(Value(f"{y.name} again", y.arrays))
                last = scope.nodes[-1]
                scope.nodes.append(helper.make_node("Reshape", last.input, [outputs[1].name]))
            bodies.append(helper.make_graph(scope.nodes, "branch", [], [v.info() for v in outputs], scope.weights))
        self.op("If", condition, outputs=count, then_branch=bodies[0], else_branch=bodies[1], reads=seen)

    def make_loop(self, x):
        if self.depth > 1:
            return
        seen, names = list(self.scope.values), itertools.count(1000 * (self.depth + 1))
        starts = np.array(0, "int64"), np.array(True)
        step, going = (Value(f"v{next(names)}", [start] * len(SIZES)) for start in starts)
        state = Value(f"v{next(names)}", x.arrays)
        scope, y = self.body([*seen, step, state], names)
        again, carried = Value(f"v{next(names)}", going.arrays), Value(f"v{next(names)}", x.arrays)
        scope.nodes.append(helper.make_node("Identity", [going.name], [again.name]))
        if x.rank and self.chance(0.3):  # the state grows
            scope.nodes.append(helper.make_node("Concat", [state.name, x.name], [carried.name], axis=0))
        else:
            scope.nodes.append(helper.make_node(self.pick("Identity", "Neg"), [state.name], [carried.name]))
        infos = [[value.info() for value in side] for side in ((step, going, state), (again, carried, y))]
        body = helper.make_graph(scope.nodes, "body", *infos, scope.weights)
        trips, yes = self.constant(self.pick(0, 1, 2, 3)), self.pick(None, self.constant(self.chance(0.9), "bool"))
        if self.chance(0.3):
            trips = self.op("Gather", self.op("Shape", x), self.constant(0))
        self.op("Loop", trips, yes, x, body=body, outputs=2, reads=seen)
        # Without an iteration, onnxruntime makes up the other sizes of what is stacked from what it can infer.
        for value in [v for v in self.scope.values[len(seen) :] if not all(array.size for array in v.arrays)]:
            self.scope.values.remove(value)
            self.op("Reshape", value, self.constant([-1]))

    def make_scan(self, x):
        if self.depth > 1 or self.opset < 9 or not x.rank or not all(array.size for array in x.arrays):
            return
        seen, names = list(self.scope.values), itertools.count(1000 * (self.depth + 1))
        axis = self.rng.randrange(x.rank)
        row = Value(f"v{next(names)}", [np.asarray(array.take(0, axis)) for array in x.arrays])
        scope, y = self.body([*seen, row], names)
        body = helper.make_graph(scope.nodes, "step", [row.info()], [y.info()], scope.weights)
        is_filled = all(array.size for array in y.arrays)  # onnxruntime dies of moving an empty axis
        axes = {"scan_input_axes": [axis], "scan_output_axes": [self.pick(0, 1) if is_filled else 0]}
        self.op("Scan", x, body=body, num_scan_inputs=1, reads=seen, **axes)

    def make_function(self, x):
        if self.depth > 1 or self.opset < 13:
            return
        scope, y = self.body([Value("x", x.arrays)], itertools.count(), takes_weights=False)
        nodes = [*scope.nodes, helper.make_node("Constant", [], ["k"]), helper.make_node("Mul", [y.name, "k"], ["y"])]
        nodes[-2].attribute.add(name="value_float", ref_attr_name="gain", type=onnx.AttributeProto.FLOAT)
        name = f"F{len(self.functions)}"
        self.functions.append(helper.make_function("local", name, ["x"], ["y"], nodes, self.imports, ["gain"]))
        self.op(name, x, domain="local", gain=1.0)
        self.op(name, self.any(x), domain="local", gain=2.0)


def fault_of(model, feeds, fired):
    """What `fix` does wrong, or None. Counts the rules in `fired`. Raises Unfit if the original is no reference."""
    try:
        onnx.checker.check_model(model, full_check=True)
        wanted = run(model, feeds)
    except Exception as error:
        raise Unfit from error
    result = surgery.fix(model, verify=False)
    fired.update({step.rule for step in result.steps})
    if findings := [finding for finding in result.findings if finding.rule not in SUSPICIONS]:
        return f"finding: {findings[0]}"
    try:
        onnx.checker.check_model(result.model, full_check=True)
        got = run(result.model, feeds)
    except Exception as error:
        return f"invalid: {error}"
    if interface(result.model) != interface(model):
        return "the inputs or outputs changed"
    for one, other in zip(itertools.chain(*got), itertools.chain(*wanted), strict=True):
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            return f"wrong: {one.dtype}{one.shape} instead of {other.dtype}{other.shape}"
        if not np.allclose(one, other, rtol=2e-3, atol=1e-4, equal_nan=True):
            return "wrong values"
    if steps := surgery.fix(result.model, verify=False).steps:
        return f"a second run applies {steps[0].rule}"
    if result.model.ByteSize() > 1.5 * model.ByteSize() + 500:
        return f"grew from {model.ByteSize()} to {result.model.ByteSize()} bytes"
    return None


def main(first, count=None):
    unfit, fired = 0, Counter()
    for seed in range(first, first + (count or 1)):
        maker = Maker(seed)
        model = maker.model()
        if count is None:
            result = surgery.fix(model, verify=False)
            steps = [(step.rule, step.node) for step in result.steps]
            print(onnx.printer.to_text(model), steps, onnx.printer.to_text(result.model), sep="\n")
        try:
            if fault := fault_of(model, maker.feeds, fired):
                print(seed, " ".join(fault.split())[:300], flush=True)
        except Unfit:
            unfit += 1
    print(
        f"{count or 1} seeds, of which {unfit} gave no valid graph. Graphs for each rule: {dict(fired.most_common())}"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
