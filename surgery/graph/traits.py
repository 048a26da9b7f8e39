"""What kind of thing each standard operator does. A new operator goes into one row; the sets below follow from those.

A list that serves one purpose, such as the operators that a runtime can differentiate, stays with its user, and is
built from these where it means one of them.
"""


def _row(names: str) -> frozenset[str]:
    return frozenset(names.split())


CASTS = _row("Cast CastLike")
UNARY = _row("""
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid
    HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
""")
"""Functions of one input, element by element."""
ARITHMETIC = _row("Add Div Max Mean Min Mod Mul Pow Sub Sum")
COMPARISONS = _row("Equal Greater GreaterOrEqual Less LessOrEqual")
LOGIC = _row("And BitShift BitwiseAnd BitwiseOr BitwiseXor Or Xor")
NORMALIZATIONS = _row("""
    GroupNormalization InstanceNormalization LayerNormalization LpNormalization LRN MeanVarianceNormalization
    RMSNormalization
""")
"""Their first output has the shape of their first input."""
SOFTMAXES = _row("Hardmax LogSoftmax Softmax")
REDUCTIONS = _row("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
""")
PRODUCTS = _row("Conv ConvTranspose Einsum Gemm MatMul")
RESHAPES = _row("Flatten Reshape Squeeze Unsqueeze")
"""They keep the elements and their order."""
REPEATS = _row("Expand Tile")
PERMUTATIONS = _row("DepthToSpace ReverseSequence SpaceToDepth Transpose")
SELECTIONS = _row("Compress Gather GatherElements GatherND Slice Split")
"""They give some of the elements of their first input."""
MEASURES = _row("Shape Size")
"""They read the shape of their input, and not its elements."""
RANDOM = _row("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")

BROADCASTING = ARITHMETIC | COMPARISONS | LOGIC | {"StringConcat", "Where"}
"""Element by element, with all inputs broadcast to one shape."""
ELEMENTWISE = UNARY | CASTS | BROADCASTING | {"Clip", "Identity", "PRelu"}
SAME_SHAPE = (
    (ELEMENTWISE - BROADCASTING)
    | NORMALIZATIONS
    | SOFTMAXES
    | _row("""
    Bernoulli BitCast CumProd CumSum DequantizeLinear Dropout EyeLike GeGLU LogCumSumExp QuantizeLinear RandomNormalLike
    RandomUniformLike RegexFullMatch ReverseSequence RotaryEmbedding Scatter ScatterElements ScatterND SwiGLU
    TensorScatter Trilu
""")
)
"""Their first output has the shape of their first input."""
CARRIES_ALL = CASTS | RESHAPES | REPEATS | {"Identity", "Transpose"}
"""Their output holds the elements of their first input and no others, perhaps cast, moved or repeated."""
MOVES_DATA = RESHAPES | REPEATS | PERMUTATIONS | SELECTIONS | {"Concat", "Identity"}
"""They copy elements, and compute none."""
COMMUTATIVE = _row("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Mul Or Xor")
"""Their two operands can be swapped without changing a bit. Max and Min cannot, since 0 and -0 compare equal."""
