"""Time and memory of `surgery fix` as a graph grows, as a long chain and as a wide graph.

    python benchmarks/scaling.py [--sizes 2000 20000 200000] [--verify] [OPTION of fix ...]

It needs Linux. In both graphs over half of the nodes are for the rules to remove.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measuring import SURGERY, measure
from onnx import helper, numpy_helper

BLOCK = 12


def block(x, at):
    """What an exporter writes for a reshape, a bias and a scale. Returns the nodes and the result's name."""
    names = [f"block{at}/{step}" for step in range(BLOCK)]
    shape, index, batch, target, flat, copy, bias, shifted, cast, bent, scaled, y = names
    weight = numpy_helper.from_array(np.float32([at + 1, 1, 2, 3]) / (at + 9))
    nodes = [
        ("Shape", [x], shape, {}),
        ("Constant", [], index, {"value_ints": [0]}),
        ("Gather", [shape, index], batch, {}),
        ("Concat", [batch, "width"], target, {"axis": 0}),
        ("Reshape", [x, target], flat, {}),
        ("Identity", [flat], copy, {}),
        ("Constant", [], bias, {"value": weight}),
        ("Add", [copy, bias], shifted, {}),
        ("Cast", [shifted], cast, {"to": onnx.TensorProto.FLOAT}),
        ("Tanh", [cast], bent, {}),
        ("Mul", [bent, "half"], scaled, {}),
        ("Add", [scaled, "x"], y, {}),
    ]
    return [helper.make_node(op, inputs, [output], output, **settings) for op, inputs, output, settings in nodes], y


def graph_of(kind, size):
    nodes, ends = [], ["x"]
    for at in range(size // BLOCK):
        more, y = block(ends[-1] if kind == "chain" else "x", at)
        nodes += more
        ends.append(y)
    nodes.append(helper.make_node("Concat", ends[-1:] if kind == "chain" else ends, ["y"], axis=1))
    stored = [numpy_helper.from_array(np.int64([4]), "width"), numpy_helper.from_array(np.float32(0.5), "half")]
    x, y = (helper.make_tensor_value_info(name, 1, ["batch", width]) for name, width in (("x", 4), ("y", None)))
    graph = helper.make_graph(nodes, kind, [x], [y], stored)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", type=int, default=[2000, 20000, 200000])
    parser.add_argument("--verify", action="store_true")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "model.onnx"), Path(folder, "fixed.onnx")
        for kind in ("chain", "wide"):
            for size in args.sizes:
                onnx.save(graph_of(kind, size), source)
                cost = measure([*SURGERY, "fix", source, "-o", output, *options, *["--no-verify"] * (not args.verify)])
                left = len(onnx.load(output).graph.node)
                print(f"{kind} {size}: {cost}, {1e6 * cost.cpu / size:.0f} us for each node, {left} left", flush=True)


if __name__ == "__main__":
    main()
