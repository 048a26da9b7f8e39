import pytest
from formulas import assert_formulas
from gradients import assert_gradients, refusal
from harness import operators


def typed(shape):
    return f"float[{shape}]" if shape else "float"


@pytest.mark.parametrize(
    ("a", "b", "y"),
    [
        ("N,K", "K,M", "N,M"),
        ("B,N,4", "4,3", "B,N,3"),
        ("K", "K", ""),
        ("K", "K,M", "M"),
        ("B,N,K", "K", "B,N"),
        ("K", "2,B,K,M", "2,B,M"),
        ("N,K", "B,K,M", "B,N,M"),
        ("B,2,N,K", "B,2,K,N", "B,2,N,N"),
        ("B,1,N,K", "3,K,2", "B,3,N,2"),
    ],
)
def test_matmul(a, b, y):
    assert_gradients(f"g ({typed(a)} a, {typed(b)} b) => ({typed(y)} y) {{ y = MatMul(a, b) }}")


def test_a_weight_is_neither_transposed_nor_summed_over_the_batch():
    used = operators(assert_gradients("g (float[B,N,4] a, float[4,3] b) => (float[B,N,3] y) { y = MatMul(a, b) }"))
    assert used.count("Gemm") == 2 and "Transpose" not in used


@pytest.mark.parametrize(("flips", "bias"), [((0, 0), "M"), ((0, 1), "N,1"), ((1, 0), ""), ((1, 1), "N,M")])
def test_gemm(flips, bias):
    a, b = ("N,K", "K,N")[flips[0]], ("K,M", "M,K")[flips[1]]
    flags = f"transA={flips[0]}, transB={flips[1]}"
    assert_gradients(f"""g (float[{a}] a, float[{b}] b, {typed(bias)} c) => (float[N,M] y, float[N,M] z) {{
        y = Gemm<{flags}, alpha=0.5, beta=-2.0>(a, b, c)
        z = Gemm<{flags}>(a, b) }}""")


def test_a_product_with_an_operand_of_unknown_rank_is_refused():
    text = "g (float[N,3] a, float[] b) => (float[] y) { y = MatMul(a, b) }"
    assert "unknown rank" in refusal(text)


@pytest.mark.parametrize(
    "equations",
    [
        ['"ij,jk->ik">(a, b)', '"ij,jk">(a, b)', '"ij,kl->li">(a, b)', '"ij,jk,ij->k">(a, b, a)', '"ij->j">(a)'],
        ['"...ij,jk->...ki">(c, b)', '"...j,...j->...">(c, e)', '"bij,bkj->bik">(c, c)', '"bij,ij->b">(c, a)'],
        ['"ii->i">(d)', '"ii">(d)', '"jj,ij->i">(d, a)'],
    ],
    ids=["matrices", "batches", "diagonals"],
)
def test_einsum_through_its_lowering(equations):
    inputs = "float[N,K] a, float[K,M] b, float[2,N,K] c, float[K,K] d, float[1,N,K] e"
    assert_formulas(inputs, [f"Einsum<equation={each}" for each in equations])
