"""What differs where the tests run on an older onnxruntime, as in `.ci/oldest`."""

import onnxruntime

from surgery.runtime import Runner
from surgery.runtime.install import series
from surgery.targets.onnxruntime.kernels import installed_kernels

IS_OLDER = series(onnxruntime.__version__) < (1, 32)
with Runner() as runner:
    NEWEST_OPSET = installed_kernels(runner).newest_opsets[""]

# What 1.23 does, and the tests that cannot run for it, by a part of their ids. Most take its kernels for the truth.
OLDER_RELEASES = {
    "dies on an input of this test": (
        "test_shape[y, i = TopK",
        "test_random_windows_on_dynamic_and_fixed_sizes",
        "test_a_wrong_rank_or_number_of_outputs[float[1,2,1,1] w",
    ),
    "gets operators on empty tensors wrong": (
        "test_shape[y = ReduceSum",
        "test_slice[a=",
        "test_slice_with_",
        "test_control_flow.py::test_loop[",
        "test_pad_by_amounts_from_run_time",
        "test_einsum_agrees_with_numpy[abc,cde",
        "test_einsum_agrees_with_numpy[...ab,...bc",
        "test_a_replacement_holds_at_sizes_0_and_1[ReduceSum]",
        "test_a_forbidden_operator_is_decomposed[Gemm]",
        "test_the_route_avoids_the_fault[empty-boolean-reduction-1]",
        "-losses]",
        "test_exports_that_mix_aten_and_standard_nodes",
    ),
    "computes the original wrongly": (
        "test_masks_and_grouped_heads",
        "pads=[1,0,1,1]-AveragePool<count_include_pad=1",
        "test_each_way_to_give_axes[SumSquare]",
        "test_each_way_to_give_axes[LogSum]",
        "lens,h,c,p-y,yh,yc-17-RNN",
        "ReverseSequence",
        "test_a_replacement_holds_at_sizes_0_and_1[AffineGrid",
        "becomes_standard_ones[com.microsoft::GroupQueryAttention",
        "an_operator_of_onnxruntime[com.microsoft::GroupQueryAttention",
        "becomes_standard_ones[com.microsoft::GatherBlockQuantized",
        "test_unverified_rules_keep_the_outputs_of_random_graphs[0]",
        "test_a_large_mean_does_not_swallow_the_variance",
        "test_the_faults_are_repaired[17]",
        "test_operators_without_a_builder[others]",
    ),
    "lacks a kernel, or a form of one": (
        "test_layer_and_rms_norm",
        "test_onnxruntimes_own_norm_is_decomposed_for_a_chosen_opset",
        "autodiff/test_attention.py::test_rotary_embedding",
        "test_float64_keeps_its_precision",
        "becomes_standard_ones[com.microsoft::MatMulNBits4]",
        "an_operator_of_onnxruntime[com.microsoft::MatMulNBits4]",
        "test_a_standard_operator_is_replaced[DeformConv]",
        "-activations]",
    ),
    "has no Attention that keeps a mask under a soft cap": (
        "test_a_soft_cap_with_groups[cuda]",
        "test_onnxs_operator_keeps_a_row_of_the_lowest_float",
        "test_a_real_export[gemma2",
    ),
    "has no Attention that shares heads as ONNX does": ("test_fires[attention-groups-0]",),
    "lacks the opset": (
        "test_a_standard_operator_is_replaced[Mod]",
        "test_fires[convert-opset-34]",
        "test_refuses[older-revision-5]",
        "attention-masked-scores-2",
    ),
    "does not show the fault that the test is about, or shows it otherwise": (
        "test_onnxruntime_has_the_fault[attention-masked-scores",
        "test_the_runtime_has_the_fault_and_check_foresees_it[idle-reduction]",
        "test_a_wrong_rank_or_number_of_outputs[float[3,1,1] w",
        "test_a_node_in_a_branch_that_the_runtime_does_not_name",
        "test_a_barrier_keeps_the_pass_off[branches]",
        "test_a_barrier_keeps_the_pass_off[signed]",
        "test_a_barrier_keeps_the_pass_off[norm]",
        "test_check_sees_a_model_that_does_not_load",
        "test_a_step_that_brings_the_fault_about_is_kept",
    ),
    "has no CUDA table, so the count of copies is an estimate": (
        "test_another_count_is_a_warning",
        "test_a_result_that_the_provider_refuses_fails",
        "test_the_counts_are_the_real_providers[outer constant on both sides]",
    ),
    "takes minutes to load deeply nested graphs": (":30 nested Ifs]", ":25 nested Loops]"),
}


def reason_to_skip(test):
    reasons = (reason for reason, parts in OLDER_RELEASES.items() if any(part in test for part in parts))
    return next(reasons, None) if IS_OLDER else None
