import numpy as np
import onnx
import onnx_ir as ir
import pytest
from harness import engine_for, operators
from onnxscript import rewriter
from onnxscript.rewriter import RewriteRule, RewriteRuleClassBase, RewriteRuleSet
from onnxscript.rewriter.rules import common

import surgery
from surgery.engine import select
from surgery.files import load
from surgery.rulekit import EXACT, adopt
from surgery.runtime import Runner
from surgery.testing import assert_fires, assert_refuses, parse

RELU = "g (float[N] x) => (float[N] y) { a = Neg(x)  [act] b = Relu(a)  y = Neg(b) }"


def plus_zero(op, x):
    return op.Add(x, 0)


def itself(op, x):
    return op.Identity(x)


def a_relu(op, x):
    return op.Relu(x)


def as_max(op, x):
    return op.Max(x, op.initializer(ir.tensor(np.float32(0)), name="x"))


def is_matrix(context, x):
    if x.dtype != ir.DataType.FLOAT:
        return False
    if len(x.shape) != 2:
        return rewriter.MatchResult().fail("x is no matrix")
    return True


NO_ADD = RewriteRule(plus_zero, itself)
MATRIX_RELU = RewriteRule(a_relu, as_max, is_matrix)


def test_a_commuted_set_is_one_rule_named_after_its_pattern():
    model = "g (float[N] x) => (float[N] y) <float z = {0}> { a = Add(z, x)  y = Add(a, z) }"
    result = assert_fires(RewriteRuleSet([NO_ADD], commute=True), model, leaves=["Identity", "Identity"])
    assert [(step.rule, step.effect) for step in result.steps] == [("plus_zero", "rounding")] * 2


def test_a_constant_node_is_a_constant():
    assert_fires(NO_ADD, "g (float[N] x) => (float[N] y) { z = Constant<value_float=0.0>()  y = Add(x, z) }")


@pytest.mark.parametrize(
    ("model", "reason", "options"),
    [
        ("g (float[N] x, float z) => (float[N] y) <float z = {0}> { y = Add(x, z) }", "not a constant", {}),
        ("g (float[N] x) => (float[N] y) <float z = {0}> { y = Add(x, z) }", "not a constant", {"train": "z"}),
        ("g (float[N] x) => (float[N] y) <float z = {1e-9}> { y = Add(x, z) }", "Constant value mismatch", {}),
    ],
    ids=["overridable", "trained", "guard"],
)
def test_only_a_real_zero_matches_zero(model, reason, options):
    assert_refuses(NO_ADD, model, reason, **options)


def test_a_condition_sees_facts_and_not_annotations():
    assert_fires(MATRIX_RELU, RELU.replace("[N]", "[N,3]"), leaves=["Neg", "Max", "Neg"])
    assert_refuses(MATRIX_RELU, RELU.replace("{", "<float[2,3] a> {"), "x is no matrix")


def test_a_refusal_points_at_the_line_that_refused():
    def line_of(rule, model):
        with Runner() as runner:
            engine = engine_for(load(parse(model)), select([rule], ["all"]), runner)
            list(engine.run())
        ((refused,),) = (each.values() for each in engine.trace.refusals.values())
        return refused.lines[-1]

    assert line_of(MATRIX_RELU, RELU) == (__file__, is_matrix.__code__.co_firstlineno + 4)
    assert line_of(NO_ADD, "g (float[N] x) => (float[N] y) { y = Add(x, x) }")[1] == plus_zero.__code__.co_firstlineno


def test_a_pattern_with_two_outputs():
    def fused(op, x):
        negative = op.Neg(x)
        return negative, op.Max(x, negative)

    rule = RewriteRule(lambda op, x: (op.Neg(x), op.Abs(x)), fused)
    model = "g (float[N] x) => (float[N] y) { a = Abs(x)  e = Exp(a)  n = Neg(x)  y = Add(e, n) }"
    assert_fires(rule, model, leaves=["Neg", "Max", "Exp", "Add"])


@pytest.mark.parametrize(
    "model",
    [
        RELU,
        """g (float[N] x) => (float[N] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 21]> f (a) => (b) { b = Relu(a) }""",
    ],
    ids=["graph", "function"],
)
def test_a_class_that_replaces_from_another_domain(model):
    class Quick(RewriteRuleClassBase):
        """A Relu is a steep QuickGelu."""

        def pattern(self, op, x):
            return op.Relu(x)

        def rewrite(self, op, x):
            return op.QuickGelu(x, alpha=1e6, _domain="com.microsoft")

    (step,) = assert_fires(Quick.rule(), model).steps
    assert (step.rule, step.fault) == ("Quick", "A Relu is a steep QuickGelu.")


def test_a_rule_fires_inside_a_branch():
    model = """g (float[N,2] x, bool c) => (float[N,2] y) {
        y = If(c) <then_branch = t () => (float[N,2] a) { a = Relu(x) },
                   else_branch = e () => (float[N,2] b) { b = Neg(x) }> }"""
    assert_fires(MATRIX_RELU, model, leaves=["If", "Max", "Neg"])


def test_an_operator_that_the_opset_lacks_is_refused():
    assert_refuses(RewriteRule(a_relu, lambda op, x: op.Gelu(x)), parse(RELU, 17), "opset 17 has no Gelu")


def test_onnxscripts_own_fusion_leaves_a_trained_weight_alone():
    model = """g (float[N,2,3,3] x) => (float[N,2,3,3] y, float[N,2,3,3] z)
        <float[2,2,1,1] w = ?, float[2] s = ?, float[2] b = ?, float[2] m = ?, float[2] v = ?>
        { c = Conv(x, w)  y = BatchNormalization(c, s, b, m, v)  z = Neg(x) }"""
    assert_fires(common.fuse_batchnorm_into_conv_rule, model, leaves=["Conv", "Neg"])
    assert_refuses(common.fuse_batchnorm_into_conv_rule, model, train="w")


def test_what_a_condition_does_to_its_values_stays_with_them():
    def meddles(context, x):
        x.name, context.root.op_type = "other", "Abs"
        return False

    result = surgery.fix(parse(RELU), rules=RewriteRule(a_relu, as_max, meddles), skip="all", verify=False)
    assert onnx.printer.to_text(result.model) == onnx.printer.to_text(parse(RELU))


def test_a_declaration_gives_the_id_and_the_effect():
    rule = adopt(RewriteRuleSet([NO_ADD, RewriteRule(a_relu, as_max)]), id="mine", effect=EXACT)
    result = assert_fires(rule, RELU)
    assert ([(step.rule, step.effect) for step in result.steps], operators(result.model)[1]) == (
        [("mine", "exact")],
        "Max",
    )
