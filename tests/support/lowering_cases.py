"""Nodes to decompose whose inputs must hold certain values, or whose outputs onnx cannot infer.

A case is its inputs, its nodes, and the contents of some inputs. The others are random. `ms.` is com.microsoft.
"""

import re

import numpy as np

SIZES = {"N": 2, "S": 3, "P": 2, "T": 5, "H": 4, "W": 5}
X = "float[N,S,8] x"
QKV = "float[N,S,8] q, float[N,S,8] k, float[N,S,8] v"
PROJECTED = f"{X}, float[8,24] w, float[24] b"
GROUPED = "float[N,S,64] q, float[N,S,32] k, float[N,S,32] v, float[N,2,P,16] a, float[N,2,P,16] b, int32[N] n, int32 t"
GQA = "y, c, d = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2"
TABLES = "float[9,8] cos, float[9,8] sin"
LEVELS, STEPS = "uint8[N,S,4] x, float s, uint8 z, float t", {"s": 0.0213, "t": 0.0371, "z": 120}
LEFT_PADDED = {"m": [[0, 0, 0, 1, 1], [1, 1, 1, 1, 1]]}
IMAGE = "float[N,2,H,W] x"


def operator_in(nodes):
    return re.findall(r"= ([\w.]+)", nodes)[-1].replace("ms.", "com.microsoft::")


def n_bits(bits, zeros):
    inputs = f"float[N,S,40] x, uint8[3,3,{2 * bits}] w, float[9] s, float[3] b" + (f", {zeros} z" if zeros else "")
    call = f"""y = ms.MatMulNBits<K=40, N=3, bits={bits}, block_size=16>(x, w, s, {"z" if zeros else '""'}, "", b)"""
    return inputs, call


CONTRIB = [
    *((X, f"y = ms.{name}(x)") for name in ("Gelu", "QuickGelu<alpha=1.5>")),
    *((f"{X}, float[8] b", f"y = ms.{name}(x, b)") for name in ("BiasGelu", "FastGelu")),
    (
        f"{IMAGE}, float[2,2,3,3] w, float[2] b",
        'y = ms.FusedConv<pads=[1,1,1,1], activation="Clip", activation_params=[-1.0, 2.0]>(x, w, b, x)',
    ),
    ("float[N,3] a, float[4,3] b", 'y = ms.FusedGemm<transB=1, activation="LeakyRelu", activation_alpha=0.3>(a, b)'),
    ("float[S,N,4] a, float[N,S,5] b", "y = ms.FusedMatMul<transA=1, transBatchA=1, alpha=0.5>(a, b)"),
    (f"{X}, float[S,8] r, float[8] g", 'y, "", "", z = ms.SkipLayerNormalization(x, r, g, g, g)'),
    (f"{X}, float[8] g", 'y, "", "", z = ms.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, g, g)'),
    (
        "int32[N,S] i, int32[N,S] m, float[256,4] w, float[256,4] p, float[4] g",
        "y, n, z = ms.EmbedLayerNormalization(i, m, w, p, w, g, g, m)",
        {"m": [[0, 1, 1], [1, 0, 0]]},
    ),
    (f"{PROJECTED}, int32[N] m", "y = ms.Attention<num_heads=2, qkv_hidden_sizes=[6,6,12]>(x, w, b, m)", {"m": [1, 3]}),
    (
        f"{PROJECTED}, int32[4] m, float[1,2,S,S] a",
        'y = ms.Attention<num_heads=2, scale=0.1>(x, w, b, m, "", a)',
        {"m": [3, 2, 1, 0]},
    ),
    (
        f"{PROJECTED}, int32[N,T] m, float[2,N,2,P,4] p",
        "y, z = ms.Attention<num_heads=2, unidirectional=1, scale=0.1, mask_filter_value=-9.0>(x, w, b, m, p)",
        LEFT_PADDED,
    ),
    (
        f"{QKV}, float[24] b, int32[N,T] m, float[N,2,P,4] p",
        'y, c, d = ms.MultiHeadAttention<num_heads=2, unidirectional=1, scale=0.2>(q, k, v, b, m, "", p, p)',
        LEFT_PADDED,
    ),
    (
        f"{QKV}, int32[N,S] m",
        'y = ms.MultiHeadAttention<num_heads=2, unidirectional=1, mask_filter_value=-3e38>(q, k, v, "", m)',
        {"m": [[0, 0, 1], [0, 0, 0]]},
    ),
    (
        f"{X}, float[N,2,T,4] k, float[24] b, float[N,1,S,T] a",
        'y = ms.MultiHeadAttention<num_heads=2>(x, k, k, b, "", a)',
    ),
    (f"{X}, float[N,T,8] k", "y = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, k)"),
    (f"{X}, float[N,2,T,4] k", "y = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, k)"),
    (GROUPED, f"{GQA}>(q, k, v, a, b, n, t)", {"n": [2, 1], "t": 3, "P": 0}),
    (GROUPED, f"{GQA}, local_window_size=2, softcap=2.0>(q, k, v, a, b, n, t)", {"n": [4], "t": 5, "N": 1}),
    (
        f"{GROUPED}, {TABLES}, float[N,1,S,T] m, float[4] sink",
        f'{GQA}, do_rotary=1>(q, k, v, a, b, n, t, cos, sin, "", m, sink)',
        {"n": [4, 2], "t": 5, "S": 1, "P": 7},
    ),
    (
        f"float[N,S,128] q, int32[N] n, int32 t, {TABLES}, int64[N,S] i",
        f'{GQA}, do_rotary=1, rotary_interleaved=1, smooth_softmax=1>(q, "", "", "", "", n, t, cos, sin, i)',
        {"n": [2, 2], "t": 3, "i": [[1, 2, 4], [0, 3, 2]]},
    ),
    (f"float[N,S,32] x, int64[1] i, {TABLES}", "y = ms.RotaryEmbedding(x, i, cos, sin)", {"i": [2]}),
    (
        f"float[N,2,S,20] x, int64[N,S] i, {TABLES}",
        "y = ms.RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=16>(x, i, cos, sin)",
        {"i": [[0, 0, 1], [4, 5, 8]]},
    ),
    *(n_bits(*each) for each in ((4, ""), (4, "uint8[6]"), (4, "float[9]"), (8, "uint8[9]"), (2, "uint8[3]"))),
    *(
        (
            f"uint8[5,24] w, int64[N] i, float[5,{blocks}] s, uint8[5,2] z",
            f"y = ms.GatherBlockQuantized<bits={bits}, block_size=16>(w, i, s{zeros})",
            {"i": [4, -2]},
        )
        for bits, blocks, zeros in ((4, 3, ", z"), (8, 2, ""))
    ),
    (f"{X}, uint8[8,3] w, float[3] s, uint8[3] z", "y = ms.DynamicQuantizeMatMul(x, w, s, z, s)"),
    (f"{LEVELS}, uint8[4,3] w, float[3] b", "y = ms.MatMulIntegerToFloat(x, w, s, b, z, z, b)", STEPS),
    (f"{LEVELS}, uint8[N,4] a, int32[2] c", "y = ms.QGemm<transB=1, alpha=0.01>(a, s, z, a, s, z, c, t, z)", STEPS),
    *((f"{LEVELS}, uint8[4] b", f"y = ms.QLinear{name}(x, s, z, b, t, z, t, z)", STEPS) for name in ("Add", "Mul")),
    *(
        (LEVELS, f"y = ms.QLinear{name}(x, s, z, t, z)", STEPS)
        for name in ("Sigmoid", "LeakyRelu<alpha=0.2>", "GlobalAveragePool<channels_last=1>")
    ),
    (LEVELS, "y = ms.QLinearConcat<axis=1>(t, z, x, s, z, x, t, z)", STEPS),
    (LEVELS, "y = ms.DequantizeLinear(x, s, z)", STEPS),
    (f"{X}, float s, uint8 z", "y = ms.QuantizeLinear(x, s, z)", STEPS),
    # These have no CPU kernel. The last entry computes the same.
    (f"{X}, float[8] b", "y = ms.BiasAdd(x, b, x)", {}, "y = Sum(x, b, x)"),
    (
        f"{X}, float[8] b",
        "y = ms.BiasSplitGelu(x, b)",
        {},
        "t = Add(x, b) l, r = Split<axis=2, num_outputs=2>(t) g = Gelu(r) y = Mul(l, g)",
    ),
    *(
        (
            f"{X}, float[{bias}] b",
            f"y = ms.BiasSoftmax<axis=2, is_inner_broadcast={inner}>(x, b)",
            {},
            "t = Add(x, b) y = Softmax(t)",
        )
        for inner, bias in enumerate(("1,S,8", "N,1,8"))
    ),
    (
        "float[N,H,W,6] x, float[6] g",
        "y = ms.GroupNorm<groups=2, activation=1>(x, g, g)",
        {},
        """t = Transpose<perm=[0,3,1,2]>(x) n = GroupNormalization<num_groups=2>(t, g, g)
        u = Transpose<perm=[0,2,3,1]>(n) s = Sigmoid(u) y = Mul(u, s)""",
    ),
]

SCAN = """y, z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
    body=step (float[N,8] a, float[N,8] b) => (float[N,8] c, float[N,8] d) { c=Add(a, b) d=Mul(c, s) }>(s, x)"""
REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

STANDARD = [
    *(
        (
            f"{IMAGE}, float[N,S,T,2] g",
            f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={index % 2}>(x, g)',
        )
        for index, (mode, padding) in enumerate(
            (mode, padding) for mode in ("linear", "nearest", "cubic") for padding in ("zeros", "border", "reflection")
        )
    ),
    ("float[N,2,S,H,W] x, float[N,2,S,T,3] g", 'y = GridSample<padding_mode="reflection">(x, g)'),
    (f"{IMAGE}, int64[N,1,2] i", "y = GatherND<batch_dims=1>(x, i)", {"i": [[[1, -1]], [[-2, 2]]]}),
    *(
        (f"{X}, int64[P,2] i, float[P,8] u", f'y = ScatterND<reduction="{kind}">(x, i, u)', {"i": [[1, -1], [row, 2]]})
        for kind, row in (("none", 0), ("mul", 1))
    ),
    (
        "float[N,12,T] x, int64[2] i, int64[2] b",
        "y = Col2Im<strides=[2,1], dilations=[1,2], pads=[1,0,0,1]>(x, i, b)",
        {"i": [4, 6], "b": [2, 3], "T": 6},
    ),
    (
        "float[N,4,H,W] x, float[6,2,2,2] w, float[N,16,P,S] o, float[6] b, float[N,8,P,S] m",
        "y = DeformConv<group=2, offset_group=2, strides=[2,1], dilations=[1,2], pads=[1,0,0,0]>(x, w, o, b, m)",
    ),
    *(
        (
            f"{IMAGE}, float[8] r, float[4] s",
            f"y = Resize<{settings}>(x, r, s)",
            {"s": [1, 1, 0.6, 1.7], "r": [0, 0, 0.1, -0.2, 1, 1, 0.8, 1.1]},
        )
        for settings in (
            'nearest_mode="round_prefer_ceil"',
            'mode="linear", antialias=1',
            'mode="cubic", exclude_outside=1, coordinate_transformation_mode="half_pixel_symmetric"',
            'mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0',
        )
    ),
    (
        f"{IMAGE}, int64[2] s",
        'y = Resize<mode="cubic", axes=[3,2], keep_aspect_ratio_policy="not_larger">(x, "", "", s)',
        {"s": [9, 6]},
    ),
    ("uint8[N,S,4] x, uint8[4,3] w, uint8 z, uint8[3] v", "y = MatMulInteger(x, w, z, v)"),
    *(
        (
            f"uint8[N,{depth},H,W] x, uint8[2,{depth},3,3] w, uint8 z",
            "y = ConvInteger<pads=[1,0,1,0]>(x, w, z, z)",
            {"z": 3},
        )
        for depth in (2, 512)
    ),
    (X, "y, s, z = DynamicQuantizeLinear(x)"),
    (f"{X}, float[N,S,3] s, int8[N,S,3] z", "y = QuantizeLinear<axis=2, block_size=3>(x, s, z)"),
    ("int8[N,3,S] x, float[3] s, int8[3] z", "y = DequantizeLinear(x, s, z)"),
    (f"{X}, int64[S] n", "y = ReverseSequence(x, n)", {"n": [2, 1, 2]}),
    (f"{X}, float[N,8] s", SCAN),
    ("float[N,T,2] x, int64 n", "y = DFT<inverse=1>(x, n)", {"n": 7}),
    ("float[N,H,W,1] x, int64 a", 'y = DFT<onesided=1>(x, "", a)', {"a": -3}),
    (f"{X}, int64[2] a", "y = Unsqueeze(x, a)", {"a": [-1, 1], "N": 0}),
    ("float[N,1,S,1] x, int64[2] a", "y = Squeeze(x, a)", {"a": [-1, 1]}),
    *(
        (f"{X}, int64[2] a", f"p = Abs(x) y = Reduce{name}<keepdims={index % 2}>(p, a)", {"a": [-1, 0]})
        for index, name in enumerate(REDUCTIONS)
    ),
    *(
        (
            f"{X}, int64[6] p, float c",
            f'y = Pad<mode="{mode}">(x, p, c)',
            {"p": [0, 2, -2, 1, -1, 3] if mode != "reflect" else [0, 1, -2, 1, -1, 3]},
        )
        for mode in ("constant", "edge", "reflect", "wrap")
    ),
    *(
        (f"uint{bits}[T] x, uint{bits}[T] n", f'y = BitShift<direction="{way}">(x, n)', {"n": [0, 1, 3, 6, 7]})
        for bits, way in ((8, "LEFT"), (64, "RIGHT"))
    ),
    ("float[T] a, float[T] b", "y = Mod(a, b)", {"a": [-4, 1e9, -1, 3, np.inf], "b": [3, -7, np.inf, 0, 1]}),
    (X, "y, m = Dropout(x)"),
    *((X, f"y = Optional{name}Element(x)") for name in ("Get", "Has")),
    ("float[N,4,4] x", "y = Det(x)"),
    *(
        (
            "int64[N,6] x",
            f'y = TfIdfVectorizer<mode="{mode}", min_gram_length=1, max_gram_length=2, max_skip_count=1, '
            "ngram_counts=[0, 2], ngram_indexes=[0, 1, 2, 3], pool_int64s=[1, 2, 1, 2, 2, 1], "
            "weights=[1.0, 2.0, 3.0, 4.0]>(x)",
            {"x": [[1, 2, 1, 1, 2, 0], [2, 2, 0, 1, 3, 3]]},
        )
        for mode in ("TF", "IDF", "TFIDF")
    ),
]
