"""For `edge_sizes.py`: a node for each operator that has a function body or a decomposition.

A case is its inputs, and nodes of which the last is the one to replace. A third entry names a function of
`rules/lowering/operators` that is no declared decomposition. An axis named `H2` is twice as long as `H`.
Inputs whose names start with `i` hold indices, and those with `p` positive numbers.
"""

X, IMAGE = "float[N,M] x", "float[N,C,H,W] x"
AFFINE = f"{IMAGE}, float[C] s, float[C] b"
HEADS = "float[N,G2,S,D] q, float[N,G,T,D] k, float[N,G,T,E] v"
FLAT_HEADS = "float[N,S,8] q, float[N,S,4] k, float[N,S,4] v"
SCORES = "float[N,C,H] x, int64[N,H] i, float[C] p"
CELL = "float[1,6,3] w, float[1,6,2] r"
STEP = "float p, int64 i, float[N] x, float[N] g"
ONE = "a = Constant<value_int=1>()"
LAST = "a = Constant<value_ints=[-1]>()"
_UNARY = """
    Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cosh Elu Expm1 Floor Gelu HardSigmoid HardSwish Hardmax IsInf IsNaN
    LeakyRelu Log1p LogCumSumExp LogSoftmax LpNormalization Mish Reciprocal Relu Round Selu Shrink Sign Sinh Softmax
    Softplus Softsign Swish Tan ThresholdedRelu DynamicQuantizeLinear NonZero Bernoulli
"""
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Min", "Prod", "SumSquare")
_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
_OUTPUTS = {"DynamicQuantizeLinear": "y, s, z"}

CASES = [
    *((X, f"{_OUTPUTS.get(name, 'y')} = {name}(x)") for name in _UNARY.split()),
    *(("int64[N,M] x", f"y = {name}(x)") for name in ("BitwiseNot", "BitCast<to=13>", "Relu")),
    *((f"{X}, float[M] b", f"y = {name}(x, b)") for name in ("GreaterOrEqual", "LessOrEqual", "Mean", "PRelu", "Sum")),
    *(("int64[N,M] x, int64[M] b", f"y = {name}(x, b)") for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "PRelu")),
    *((f"{X}, float[N,M] b", f"y = {name}(x, b)") for name in ("GeGLU", "SwiGLU", "Mod<fmod=1>")),
    (f"{X}, int32[K] b", "y = CastLike(x, b)"),
    (f"{X}, float low, float p", "y = Clip(x, low, p)"),
    ("uint64[N,M] x, uint64 low", "y = Clip(x, low)"),
    ("bool[N,M] c, bool[M] x", "n = Not(x) y = Where(c, x, n)"),
    # Reductions and running results
    *(("float[N,M,K] p", f"{LAST} y = Reduce{name}<keepdims=0>(p, a)") for name in _REDUCTIONS),
    *(("float[N,M] p", f"y = Reduce{name}(p)") for name in _REDUCTIONS),
    *(("uint64[N,M] x", f"{LAST} y = {name}(x, a)") for name in ("ReduceMax", "ReduceMin")),
    ("int64[N,3] x", f"{LAST} y = ReduceProd(x, a)"),
    *((f"{dtype}[N,M] x", "y = ArgMax<axis=-1, select_last_index=1>(x)") for dtype in ("float", "int64", "uint64")),
    *((f"{dtype}[N,M] x", "y = ArgMin<axis=1, keepdims=0>(x)") for dtype in ("int64", "uint64")),
    ("uint64[N,M] x", "k = Constant<value_ints=[1]>() y, j = TopK(x, k)"),
    ("uint64[N] x", "y = Unique(x)"),
    *(("float[N,M,K] x", f"{ONE} y = {name}<reverse=1, exclusive=1>(x, a)") for name in ("CumProd", "CumSum")),
    ("float[N,M,K] x", "y = LogCumSumExp<axis=1>(x)"),
    ("float[N,M,K] x", "y = LogSoftmax<axis=1>(x)"),
    *((SCORES, f'y = {name}<reduction="none">(x, i)') for name in _LOSSES),
    *((SCORES, f'y = {name}<reduction="sum", ignore_index=1>(x, i, p)') for name in _LOSSES),
    *((SCORES, f"y = {name}(x, i, p)") for name in _LOSSES),
    *(("float[N,C] x, int64[N] i", f'y = {name}<reduction="none", ignore_index=1>(x, i)') for name in _LOSSES),
    (SCORES, "y, z = SoftmaxCrossEntropyLoss(x, i)"),
    # Normalizations
    (f"{IMAGE}, float[H,W] s", "y, m, d = LayerNormalization<axis=2>(x, s, s)"),
    *((f"{X}, float[M] s", f"y = {name}(x, s)") for name in ("RMSNormalization", "SimplifiedLayerNormalization")),
    ("float[N,C2,H] x, float[C2] s", "y = GroupNormalization<num_groups=2>(x, s, s)"),
    (AFFINE, "y = InstanceNormalization(x, s, b)"),
    (f"{AFFINE}, float[C] p", "y = BatchNormalization(x, s, b, b, p)"),
    (IMAGE, "y = MeanVarianceNormalization(x)"),
    (IMAGE, "y = LRN<size=3>(x)"),
    # Products
    ("float[N,K] a, float[M,K] b, float[M] c", "y = Gemm<transB=1, alpha=0.5, beta=2.0>(a, b, c)"),
    ("int64[K,N] a, int64[K,M] b, int64[M] c", "y = Gemm<transA=1>(a, b, c)"),
    ("float[N,S,K] a, float[N,T,K] b", 'y = Einsum<equation="nsk,ntk->nst">(a, b)'),
    ("float[N,S,S] a, float[K] b", 'y = Einsum<equation="...ss,k->k...">(a, b)'),
    ("uint8[N,K] a, uint8[K,M] b, uint8 z", "y = MatMulInteger(a, b, z, z)"),
    ("float[N,K] x, float[G,K,M] w, int64[N,T] i, float[G,M] b", "y = GroupedMatMul(x, w, i, b)"),
    # Attention
    (f"{HEADS}, bool[S,T] m", "y = Attention<softcap=2.0>(q, k, v, m)"),
    (
        f"{FLAT_HEADS}, float[N,2,T,2] c",
        'y, a, b = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v, "", c, c)',
    ),
    (HEADS, "y = ai.onnx.preview.FlexAttention(q, k, v)"),
    (FLAT_HEADS, 'y, s = LinearAttention<q_num_heads=4, kv_num_heads=2, update_rule="linear">(q, k, v)'),
    (
        f"{FLAT_HEADS}, float[N,2,2,2] c, float[N,S,4] d, float[N,S,1] p",
        "y, s = LinearAttention<q_num_heads=4, kv_num_heads=2>(q, k, v, c, d, p)",
    ),
    ("float[N,G,S,D2] x, float[T,D] c, float[T,D] s, int64[N,S] i", "y = RotaryEmbedding(x, c, s, i)"),
    ("float[N,S,8] x, float[N,S,2] c", "y = RotaryEmbedding<num_heads=2, interleaved=1>(x, c, c)"),
    ("float[N,4,M] c, float[N,S,M] u, int64[N] i", 'y = TensorScatter<mode="circular">(c, u, i)'),
    # Images and signals
    *(
        (f"float[N,{shape}] t, float[N,1,{axes}] x", f"s = Shape(x) y = AffineGrid<align_corners={corners}>(t, s)")
        for shape, axes in (("2,3", "H,W"), ("3,4", "D,H,W"))
        for corners in (0, 1)
    ),
    ("float[N,H,W] x, float[S,T] t", "s = Shape(t) y = CenterCropPad<axes=[1,2]>(x, s)"),
    *(("float[N,C4,H,W] x", f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)') for mode in ("CRD", "DCR")),
    ("float[N,C,H2,W2] x", "y = SpaceToDepth<blocksize=2>(x)"),
    ("float[N,C,H2,W2] x", 'y = SpaceToDepth<blocksize=2, mode="CRD">(x)'),
    (IMAGE, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    (IMAGE, "y = LpPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    *((IMAGE, f"y = Global{name}Pool(x)") for name in ("Lp", "Max")),
    *(("double[N,C,H,W] x", f"y = Global{name}Pool(x)") for name in ("Average", "Max")),
    ("float[N,C,H] x, int64[N,C,H] i", "a = Abs(x) s = Sign(a) y = MaxUnpool<kernel_shape=[2], strides=[2]>(s, i)"),
    ("float[N,2,H,W] x, float[2,3,3,3] w", "y = ConvTranspose<strides=[2,2], pads=[1,0,0,1]>(x, w)"),
    ("float[N,2,S] x, float[2,1,3] w, float[2] b", "y, s = CausalConvWithState(x, w, b)"),
    ("float[N,2,S] x, float[2,1,3] w, float[N,2,2] c", 'y, s = CausalConvWithState(x, w, "", c)'),
    *(
        (IMAGE, f's = Constant<value_floats=[1.0,1.0,2.0,1.5]>() y = Resize<mode="{mode}">(x, "", s)')
        for mode in ("nearest", "linear")
    ),
    ("float[N,S4,1] x, float[4] w", f"{ONE} y = STFT(x, a, w)"),
    *(
        ("float[N] x", f"n = Size(x) y = {name}Window<periodic={periodic}>(n)")
        for name in ("Blackman", "Hamming", "Hann")
        for periodic in (0, 1)
    ),
    ("float[S,N,K] x, float[1,2,K] w, float[1,2,2] r", 'y, h = RNN<hidden_size=2, direction="reverse">(x, w, r)'),
    # Layout
    ("float[N,H,W] x, int64 i", "y = Trilu(x, i)"),
    (f"{X}, bool[M] c", "y = Compress<axis=1>(x, c)"),
    ("float[S,N,M] x, int64[N] i", "y = ReverseSequence(x, i)"),
    ("int64[N,M] x", "p = Constant<value_ints=[0,1,2,1]>() y = Pad(x, p)"),
    ("float[C,M] x, int64[N,1] i, float[N,M] u", 'y = ScatterND<reduction="mean">(x, i, u)'),
    ("float[N,C] x, int64[N,M] i, float[N,M] u", 'y = ScatterElements<reduction="mean", axis=1>(x, i, u)'),
    ("float[N] x", "n = Size(x) e = Cast<to=10>(n) z = Sub(e, e) d = Exp(z) y = Range(z, e, d)"),
    ("uint8[N,M] i", "y = Pack<bits=3>(i)"),
    ("uint8[N,M] x", "s = Shape(x) a = Constant<value_int=1>() n = Gather(s, a) y = Unpack<bits=8>(x, n)"),
    ("uint8[N,M3] x, float[M8] t", "n = Size(t) y = Unpack<bits=3>(x, n)"),
    (X, "s = SequenceConstruct(x, x) y = SequenceMap<body=b (float[N,M] a) => (float[N,M] r) { r = Neg(a) }>(s)"),
    # Ways around a runtime's faults
    (f"{HEADS}, float[T] m", "y = Attention(q, k, v, m)", "attention.whole_mask"),
    (IMAGE, 'y = MaxPool<kernel_shape=[2,2], auto_pad="SAME_UPPER", strides=[2,1]>(x)', "pools.explicit_pads"),
    (IMAGE, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", "pools.pads_beyond_kernel"),
    (IMAGE, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", "pools.differentiable_average"),
    (IMAGE, "y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", "pools.max_pool_by_gather"),
    ("float[N,4,S] x, float[2,2,3] w", "y = Conv<group=2, pads=[1,1]>(x, w)", "convolutions.groups_safely"),
    (
        "uint8[N,2,S] x, uint8[3,2,1] w, uint8 z, uint8[3] c",
        "y = ConvInteger(x, w, z, c)",
        "quantization.zero_points_apart",
    ),
    (f"float[N,S,3] x, {CELL}", "y, h = GRU<hidden_size=2, layout=1>(x, w, r)", "recurrent.time_first"),
    (f"float[S,N,3] x, {CELL}", 'y, h = GRU<hidden_size=2, direction="reverse">(x, w, r)', "recurrent.plain_cells"),
    ("bool[N,M] x", f"{LAST} y = ReduceMax(x, a)", "reductions.reduce_as_integers"),
    (X, f"{LAST} y = ReduceSum<keepdims=0>(x, a)", "reductions.keeping_axes"),
    (X, "y = ReduceL2<noop_with_empty_axes=1>(x)", "reductions.over_no_axes"),
    ("float[N,M,K] a, float[K] b", "y = MatMul(a, b)", "products.product_of_matrices"),
    ("float[N,K] a, float[K,M] b, float[M] c", "y = Gemm<alpha=0.0>(a, b, c)", "products.factors_apart"),
    (
        "float[N,C] x, int64[N,M] i, float[N,M] u",
        'y = ScatterElements<reduction="max", axis=1>(x, i, u)',
        "indexing.scatter_into_zeros",
    ),
    (X, f"{LAST} e = Constant<value_ints=[-9]>() y = Slice(x, a, e, a, a)", "layout.slice_by_gather"),
    (X, 'p = Constant<value_ints=[0,1,0,1]>() y = Pad<mode="edge">(x, p)', "layout.pad_by_gather"),
    (X, f'p = Constant<value_ints=[1,2]>() {LAST} y = Pad(x, p, "", a)', "layout.pad_every_axis"),
    (f"{X}, float v", "p = Constant<value_ints=[0,1,2,1]>() y = Pad(x, p, v)", "layout.pad_by_selection"),
    (f"{X}, float low, float p", "y = Clip(x, low, p)", "activations.clip_by_selection"),
    ("float[N,M] p, float[M] e", "y = Pow(p, e)", "arithmetic.power_by_logarithm"),
    ("float[N,M] p, int64[M] e", "y = Pow(p, e)", "arithmetic.exponent_in_base_type"),
    # Optimizers
    (STEP, "a = Abs(g) y, h = ai.onnx.preview.training.Adagrad<decay_factor=0.1>(p, i, x, g, a)"),
    (STEP, "a = Abs(g) y, v, h = ai.onnx.preview.training.Adam(p, i, x, g, x, a)"),
    (
        STEP,
        'y, v = ai.onnx.preview.training.Momentum<alpha=0.9, beta=0.5, norm_coefficient=0.1, mode="standard">'
        "(p, i, x, g, x)",
    ),
]
