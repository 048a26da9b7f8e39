"""Find the session option under which a symptom goes away, by turning off the optimizer's passes."""

from __future__ import annotations

from collections.abc import Callable

from ...runtime import Optimizing, Runner
from .narrowing import fewest

# These run inside a `RuleBasedTransformer`, and only that is logged. onnxruntime ignores a name that it does not know.
_REWRITE_RULES = """
    CastElimination ClipQuantRewrite ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion EliminateDropout
    EliminateIdentity EliminateSlice ExpandElimination FuseReluClip GemmSumFusion GemmTransposeFusion LabelEncoderFusion
    MatMul_BatchNormalization_Fusion NoopElimination NotWhereFusion Pad_Fusion PreShapeNodeElimination ReluQuantRewrite
    UnsqueezeElimination
"""
_LEVELS = ("ORT_ENABLE_EXTENDED", "ORT_ENABLE_BASIC")
_MOST_TRIALS = 40


def harmless_setting(runner: Runner, cures: Callable[[Optimizing], bool]) -> Optimizing:
    """The one that gives up least. An early pass often only prepares for the one at fault, so later ones go first."""
    logged = runner.optimizer_passes()[::-1]
    bundles = [name for name in logged if "RuleBased" in name]
    names = [*(name for name in logged if name not in bundles), *_REWRITE_RULES.split(), *bundles]
    if cures(Optimizing(tuple(names))):
        return Optimizing(tuple(fewest(names, lambda some: cures(Optimizing(tuple(some))), _MOST_TRIALS)))
    return next(filter(cures, (Optimizing(level=level) for level in _LEVELS)), Optimizing(level="ORT_DISABLE_ALL"))


def blame(setting: Optimizing) -> str:
    if not setting.disabled:
        return "its optimizer"
    return f"its optimizer {'passes' if setting.disabled[1:] else 'pass'} {' and '.join(setting.disabled)}"


def advice(setting: Optimizing) -> str:
    if not setting.disabled:
        return f"Set the session option `graph_optimization_level` to `{setting.level}`."
    return (
        f"Give InferenceSession `disabled_optimizers={list(setting.disabled)}`, or set the session's config entry "
        f"`optimization.disable_specified_optimizers` to `{';'.join(setting.disabled)}`."
    )
