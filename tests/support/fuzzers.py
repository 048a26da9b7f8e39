"""Seeded fuzzers of what reads a user's files and options. Each takes a seed, and asserts.

python tests/support/fuzzers.py NAME COUNT [FIRST_SEED]
"""

import contextlib
import io
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from surgery.engine.sizing import read_shapes
from surgery.errors import ModelError, SampleError, UsageError
from surgery.files import load
from surgery.files.samples.arrays import read_npz
from surgery.graph.protos import walk
from surgery.merging.condition import parse_condition

MODEL = """
<ir_version: 10, opset_import: ["": 18, "local": 1], metadata_props: ["k": "v"]>
g (float[n, 256] x, bool c) => (float[n, 256] y) <float[n, 256] a> {
    k = Constant <value = float {0}> ()
    a = Sum(x, w, packed, k)
    b = If(c) <then_branch = t () => (float[n, 256] p) { p = Add(a, inner) },
               else_branch = e () => (float[n, 256] q) { q = LeakyRelu <alpha = 0.5> (a) }>
    y = local.Shift(b)
}
<domain: "local", opset_import: ["": 18]>
Shift (i) => (o) { s = Constant <value = float {0}> ()  o = Add(i, s) }
"""


def weighted(rng):
    """Has a tensor in every place that can hold one, of a size near that from which it stays on disk."""

    def weight(name):
        numbers = np.arange(rng.choice([255, 256, 256, 300])) + rng.randrange(99)
        dtype = rng.choice([onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.INT32])
        tensor = onnx.helper.make_tensor(name, dtype, numbers.shape, numbers)
        return tensor if rng.random() < 0.4 else numpy_helper.from_array(numpy_helper.to_array(tensor), name)

    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.extend([weight("w"), weight("packed")])
    model.graph.node[2].attribute[0].g.initializer.append(weight("inner"))
    for node in (model.graph.node[0], model.functions[0].node[0]):
        node.attribute[0].t.CopyFrom(weight(""))
    return model


def varint(number, padding=0):
    digits = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1) + 7 * padding, 7)]
    return bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])


def scrambled(message, rng, odds):
    """The message in an encoding that no exporter writes. Most are valid, and some mean something else."""

    def rarely():
        return rng.random() < odds

    def framed(number, body):
        tag, length = (varint(each, rng.randrange(7) if rarely() else 0) for each in (number << 3 | 2, len(body)))
        return tag + length + body

    fields = []
    for field, content in message.ListFields():
        if field.message_type:
            for child in content if hasattr(content, "extend") else [content]:
                fields.append(framed(field.number, scrambled(child, rng, odds)))
                if isinstance(child, onnx.TensorProto) and rng.random() < 5 * odds:  # protobuf merges the two
                    other = rng.choice([{"raw_data": bytes(4)}, {"data_type": 6}, {"data_location": 0}, {"name": "n"}])
                    fields.append(framed(field.number, onnx.TensorProto(**other).SerializeToString()))
        elif field.name in ("float_data", "double_data", "raw_data"):
            data = bytes(content) if field.name == "raw_data" else np.array(content, field.name[0]).tobytes()
            cut = rng.choice([8, len(data) - 8, len(data)]) if rng.random() < 5 * odds else len(data)
            fields += [framed(field.number, part) for part in (data[:cut], data[cut:]) if part]
        else:
            fields.append(type(message)(**{field.name: content}).SerializeToString())
    if rarely():
        number = rng.choice([0, 1, 5, 7, 9, 99, 2**29 - 1, 2**29]) << 3
        group = varint(number | 3) + framed(5, bytes(1024)) + varint(number | 4)
        others = [varint(number | wire_type) + bytes(width) for wire_type, width in ((0, 1), (1, 8), (5, 4), (4, 0))]
        fields.insert(rng.randrange(len(fields) + 1), rng.choice([group, *others]))
    if fields and rarely():
        fields.append(rng.choice(fields))
    if rarely():
        rng.shuffle(fields)
    return b"".join(fields)


def damaged(whole, rng):
    # Damage to a weight is just another weight, so aim near the names, where the frames lie.
    spots = [rng.randrange(len(whole)) for _ in range(40)]
    spot = max(spots, key=lambda at: sum(0 < byte < 40 or 96 < byte < 123 for byte in whole[max(at - 4, 0) : at + 4]))
    if rng.random() < 0.1:
        return whole[:spot]
    return whole[:spot] + rng.randbytes(rng.choice([0, 1, 1, 1, 2])) + whole[spot + 1 :]


def outcome(read):
    """The model with its floats in one encoding, or None if it is refused."""
    try:
        model = load(read()).export()
    except (DecodeError, ModelError):
        return None
    model.DiscardUnknownFields()
    for tensor in walk(model):
        if isinstance(tensor, onnx.TensorProto):
            with contextlib.suppress(ValueError, TypeError, KeyError):
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return model.SerializeToString(deterministic=True)


def frames(rng, folder):
    """A file gives the model that protobuf's own parser gives, or both refuse it."""
    encoded = scrambled(weighted(rng), rng, rng.choice([0, 0.01, 0.03]))
    if rng.random() < 0.5:
        encoded = damaged(encoded, rng)
    (path := folder / "m.onnx").write_bytes(encoded)
    ours, theirs = outcome(lambda: path), outcome(lambda: onnx.ModelProto.FromString(encoded))
    assert (ours is None) == (theirs is None), "only we refuse it" if theirs else "only protobuf refuses it"
    assert ours == theirs, "the models differ"
    return ours is not None


def npz(rng, folder):
    """A damaged archive gives arrays that were saved, or a message."""
    saved = {"x": np.float32([[1, 2], [3, 4]]), "a/é": np.int64(7), "s": np.array(["ab"])}
    rng.choice([np.savez, np.savez_compressed])(buffer := io.BytesIO(), **saved)
    (path := folder / "s.npz").write_bytes(damaged(buffer.getvalue(), rng))
    try:
        arrays = read_npz(path)
    except SampleError:
        return False
    assert all(np.array_equal(array, saved[name]) for name, array in arrays.items())
    return True


FEED = {"x": np.float32([[0.5, -2, 3], [4, 0, -1.25]]), "n": np.int64(5), "m": np.array([True, False])}
INPUTS = {name: ir.val(name, ir.DataType.from_numpy(a.dtype), a.shape) for name, a in FEED.items()}
JUNK = [
    *"()[],.=-+*/%<>'\" \n\0\\_é٣²x0",
    "\udce9",
    "9" * 30,
    "0x" + "f" * 1500,
    "1e999",
    "1j",
    "None",
    "...",
    "f'{x}'",
]


def spoiled(text, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(["", *JUNK]) * rng.choice([1, 1, 1, 300]) + text[at + rng.randrange(3) :]
    return text


def number(rng, depth):
    leaves = ["x.shape[0]", "x.shape[-1]", "len(m)", "n", "x.sum()", "x.min()", "m.sum()", "0", "2", "7", "0.5", "True"]
    if not depth:
        return f"({rng.choice(leaves)} + 0)" if rng.random() < 0.5 else rng.choice(leaves)
    a, b = (number(rng, rng.randrange(depth)) for _ in "ab")
    forms = [f"({a} {sign} {b})" for sign in ("+", "-", "*", "/", "//", "%")]
    return rng.choice([*forms, f"(-{a})", f"({a} ** 2)", f"abs({a})", f"min({a}, {b})", f"max({a}, {b})"])


def condition(rng, depth):
    if not depth:
        a, b, c = (number(rng, rng.randrange(3)) for _ in "abc")
        sign = rng.choice(["<", "<=", ">", ">=", "==", "!="])
        return rng.choice([f"{a} {sign} {b}", f"{a} {sign} {b} < {c}", a, f"(x {sign} {a}).any()", "all(m)"])
    a, b = (condition(rng, rng.randrange(depth)) for _ in "ab")
    values = [f"(({a}) {word} ({b})) == {number(rng, 0)}" for word in ("and", "or")]
    return rng.choice([f"not ({a})", f"({a}) and ({b})", f"({a}) or ({b})", *values])


def when(rng, _):
    """A condition means what it does in Python, and anything else gets a message."""
    text, is_spoiled = condition(rng, rng.randrange(3)), rng.random() < 0.5
    try:
        holds = parse_condition(spoiled(text, rng) if is_spoiled else text, INPUTS).holds_for(FEED)
    except UsageError:
        return False
    # A graph computes both sides of `and` and `or`, so a division by zero that Python skips leaves it no value.
    if not is_spoiled and (holds is not None or not {"/", "%"} & set(text)):
        with contextlib.suppress(ArithmeticError), np.errstate(all="raise"):
            assert holds == bool(eval(text, dict(FEED))), text
    return True


def shape(rng, _):
    """Sizes come back as they were written, and anything else gets a message."""
    name = rng.choice(["x", "a=b", "/a/é:0", "x,y"])
    sizes = tuple(rng.choice([0, 1, 224, 2**31 - 1, "batch", "größe", "_n1"]) for _ in range(rng.randrange(4)))
    graph = ir.Graph([ir.val(name, ir.DataType.FLOAT, rng.choice([None, [None] * len(sizes)]))], [], nodes=[])
    text = f"{name}={rng.choice([',', ', ']).join(map(str, sizes))}"
    assert read_shapes([text], graph) == {name: sizes}
    try:
        (read,) = read_shapes([spoiled(text, rng)], graph).values()
    except UsageError:
        return False
    # A name that looks like a number would free an axis that was meant to be pinned.
    assert all(size.isidentifier() if isinstance(size, str) else 0 <= size < 2**31 for size in read), "no name"
    return True


FUZZERS = {fuzzer.__name__: fuzzer for fuzzer in (frames, npz, when, shape)}


def fuzz(name, seeds):
    """How many inputs were accepted and refused, and the faults by seed."""
    counts, faults = Counter(), {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for seed in seeds:
            try:
                counts["accepted" if FUZZERS[name](random.Random(seed), Path(folder)) else "refused"] += 1
            except Exception as error:
                faults[seed] = ascii(error)[:200]
    return counts, faults


def main(name, count, first=0):
    counts, faults = fuzz(name, range(int(first), int(first) + int(count)))
    print(f"{name}: {dict(counts)}, {len(faults)} faults")
    for seed, fault in list({fault[:40]: (seed, fault) for seed, fault in faults.items()}.values())[:20]:
        print(f"  seed {seed}: {fault}")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main(*sys.argv[1:])
