import pytest
from single_nodes import check

CASES = [
    ("float[N,M,6] x", "y = Reshape(x, to)", "to=0,-1,2"),
    ("float[N,M,2] x", "y = Flatten<axis=2>(x)", ""),
    ("float[N,1,2] x", "t = Squeeze(x, axes)\n y = Unsqueeze(t, last)", "axes=1 last=-1"),
    ("float[N,M,4] x", "y = Transpose<perm=[1,2,0]>(x)", ""),
    ("float[N,M,4] x", "y = Transpose(x)", ""),
    ("float[N,1] x", "y = Expand(x, to)", "to=2,1,3"),
    ("float[N,2] x, float[N,M] z", "y = Concat<axis=-1>(x, z, x)", ""),
    ("float[N,2] x", "y = Concat<axis=0>(x)", ""),
    ("float[N,6] x", "a, y, b = Split<axis=1>(x, sizes)", "sizes=1,3,2"),
    ("float[N,7] x", "a, b, c = Split<axis=-1, num_outputs=3>(x)\n y = Add(a, c)", ""),
    ("float[N,2,M] x", "y = Tile(x, repeats)", "repeats=2,1,3"),
    ("float[N,2] x", "y = Tile(x, repeats)", "repeats=1,1"),
    ("float[N,M] x", "repeats = Shape(x)\n y = Tile(x, repeats)", ""),
    ("float[2,N,M] x", "y = Trilu(x)", ""),
    ("float[N,4] x", "y = Trilu<upper=0>(x, k)", "k:1"),
    ("float[N,8,M,K] x", "y = DepthToSpace<blocksize=2>(x)", ""),
    ("float[N,8,M,K] x", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', ""),
    ("float[N,M,4,6] x", "y = SpaceToDepth<blocksize=2>(x)", ""),
    ("float[4,3,N] x", "y = ReverseSequence(x, lengths)", "lengths=4,1,3"),
    ("float[2,4,N] x", "y = ReverseSequence<batch_axis=0, time_axis=1>(x, lengths)", "lengths=0,3"),
]


@pytest.mark.parametrize(("inputs", "body", "constants"), CASES)
def test_layout(inputs, body, constants):
    check(inputs, body, constants)
