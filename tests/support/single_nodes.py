"""Short spellings of graphs whose gradients are to be checked."""

import numpy as np
from gradients import assert_gradients
from harness import parse
from onnx import helper


def graph(inputs, body, constants=""):
    """The output is `y`. `constants` are int64 vectors, as in `starts=1,2 ends=3,4`, or scalars, as in `k:1`."""
    declared = []
    for each in constants.split():
        name, _, numbers = each.replace(":", "=").partition("=")
        declared.append(f"int64{'' if ':' in each else [numbers.count(',') + 1]} {name} = {{{numbers}}}")
    return f"g ({inputs}) => (float[] y) {'<' + ', '.join(declared) + '>' if declared else ''} {{ {body} }}"


def check(inputs, body, constants="", *, sizes=None, given=None, opset=21, **options):
    """Each row of `sizes` gives the named sizes in order of appearance, and each of `given` some inputs' contents."""
    text = graph(inputs, body, constants)
    rows = [(row, {}) for row in sizes] if sizes else [((4, 3, 5, 2), row) for row in given or ()]
    feeds = [_feed(parse(text, opset), *row) for row in rows]
    return assert_gradients(text, opset, inputs=feeds, **options)


def _feed(model, sizes, given):
    rng, named, feed = np.random.default_rng(3), {}, {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if value.name in given:
            feed[value.name] = np.asarray(given[value.name], dtype)
            continue
        for dim in tensor.shape.dim:
            if dim.dim_param and dim.dim_param not in named:
                named[dim.dim_param] = sizes[len(named)]
        shape = [named.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        # Well apart, so that a small step changes no maximum.
        count = int(np.prod(shape))
        feed[value.name] = ((rng.permutation(count) - count / 2 + 0.25) / 20).reshape(shape).astype(dtype)
    return feed
