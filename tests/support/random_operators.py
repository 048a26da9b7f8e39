"""The plain operators of random graphs, in the forms that the default rules look for."""

import numpy as np
from random_growth import LAST, TYPES, Grower, code


class Operators(Grower):
    def make_constant(self, x):
        self.scope.values.append(self.weight([self.pick(1, 2, 3) for _ in range(self.pick(0, 1, 2, 3))], x.dtype))

    def make_unary(self, x):
        self.op(self.pick("Identity", "Identity", "Neg", "Relu", "Abs", "Sum", "Max", "Dropout", "Not"), x)

    def make_binary(self, x):
        shape = [self.pick(1, size) for size in (1, *x.shape)][self.rng.randrange(x.rank + 2) :]
        other = self.weight(shape, x.dtype) if self.chance(0.6) else self.any(x)
        pair = self.pick((x, other), (x, other), (other, x))
        op_type = self.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Equal", "Less", "Min", "Pow")
        if op_type in ("Div", "Pow"):
            pair = x, self.constant(self.pick(1, 2, 4, [1], [[1]]), x.dtype)
        self.op(op_type, *pair)

    def make_cast(self, x):
        dtype = np.dtype(self.pick(*TYPES))
        if dtype.kind != "u" or x.dtype.kind != "f":  # a negative float has no defined unsigned value
            if self.opset >= 15 and self.chance(0.3):
                self.op("CastLike", x, self.pick(self.weight([1], dtype), self.op("Cast", self.any(), to=1)))
            else:
                self.op("Cast", x, to=code(dtype))

    def make_transpose(self, x):
        order = self.rng.sample(range(x.rank), x.rank)
        self.op("Transpose", x, perm=order if order and self.chance(0.8) else None)

    def make_reshape(self, x):
        target = [self.pick(0, 0, -1, 1, 2, size) for size in (*x.shape, 1)][: self.pick(1, 2, 3, 4)]
        allowzero = 1 if self.opset >= 14 and self.chance(0.2) else None
        self.op("Reshape", x, self.constant(target), allowzero=allowzero)

    def make_flatten(self, x):
        self.op("Flatten", x, axis=self.axis(x.rank))

    def make_squeeze(self, x):
        if self.chance(0.6):
            self.moved("Unsqueeze", x, 13, axes=self.axes(x.rank + 1))
        elif x.rank:
            self.moved("Squeeze", x, 13, axes=self.pick(None, self.axes(x.rank), self.axes(x.rank)))

    def make_slice(self, x):
        if axes := self.axes(x.rank):
            starts = [self.pick(0, 0, 1, 2, -1, -2, -9) for _ in axes]
            ends = [self.pick(LAST, LAST, 0, 1, 2, 3, -1, -LAST) for _ in axes]
            steps = [self.pick(1, 2, -1) for _ in axes] if self.opset >= 10 and self.chance(0.4) else None
            if steps and -1 in steps:  # onnxruntime and ONNX disagree on a backward slice that ends at LAST
                ends = [min(end, 99) for end in ends]
            self.moved("Slice", x, 10, starts=starts, ends=ends, axes=self.pick(None, axes, axes), steps=steps)

    def make_split(self, x):
        if x.rank:
            axis = self.axis(x.rank)
            cut = self.rng.randint(0, x.shape[axis])
            parts = self.pick([x.shape[axis]], [cut, x.shape[axis] - cut])
            self.moved("Split", x, 13, len(parts), {"axis": axis}, split=parts)

    def make_pad(self, x):
        if x.rank and all(array.size for array in x.arrays):
            pads, mode = (
                [self.pick(0, 0, 0, 0, 1, 2, -1) for _ in range(2 * x.rank)],
                self.pick(None, None, "edge", "reflect"),
            )
            fill = self.pick(None, None, 1.0)
            if mode:  # onnxruntime reads outside what a crop leaves
                pads = [max(pad, 0) for pad in pads]
            if self.opset < 11:
                self.op("Pad", x, pads=pads, mode=mode, value=fill)
            elif self.opset >= 18 and self.chance(0.5):
                axes = self.axes(x.rank)
                self.op("Pad", x, self.constant(pads[: 2 * len(axes)]), None, self.constant(axes), mode=mode)
            else:
                self.op("Pad", x, self.constant(pads), fill and self.constant(fill, x.dtype), mode=mode)

    def make_concat(self, x):
        if x.rank:
            axis = self.axis(x.rank)
            rest = lambda value: [np.delete(array.shape, axis).tolist() for array in value.arrays]  # noqa: E731
            fits = [v for v in self.scope.values if (v.rank, v.dtype) == (x.rank, x.dtype) and rest(v) == rest(x)]
            self.op("Concat", x, *self.rng.choices(fits, k=self.pick(0, 1, 2)), axis=axis)

    def make_expand(self, x):
        if self.chance(0.7):
            self.op("Expand", x, self.constant([self.pick(1, 1, 2, 3) for _ in range(self.pick(1, 2, 3))]))
        elif x.rank:
            self.op("Tile", x, self.constant([self.pick(1, 1, 2) for _ in x.shape]))

    def size(self, x):
        size = self.op("Gather", self.op("Shape", x), self.constant([self.axis(x.rank)]))
        while self.chance(0.4):
            size = self.arithmetic(size)
        return size

    def arithmetic(self, size):
        kind = self.pick("Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Where", "Cast")
        if kind in ("Neg", "Abs"):
            return self.op(kind, size)
        if kind == "Cast":
            return self.op(kind, self.op(kind, size, to=code(self.pick("int32", "uint8", "bool", "float32"))), to=7)
        other = self.constant([self.pick(1, 2, 3, -2)])
        if kind in ("Div", "Mod"):  # never by zero, which kills the process
            return self.op(kind, size, other, fmod=self.pick(0, 1) if kind == "Mod" else None)
        pair = self.rng.sample([size, self.size(self.any()) if self.chance(0.4) else other], 2)
        if kind == "Where":
            return self.op(kind, self.op(self.pick("Equal", "Less", "Greater", "LessOrEqual"), *pair), other, size)
        return self.op(kind, *pair)

    def make_sizes(self, x):
        if self.opset >= 15 and self.chance(0.4):
            self.op("Shape", x, start=self.pick(None, 1, -1, -9), end=self.pick(None, 1, -1, 9))
        elif self.chance(0.3):
            limit = self.op("Reshape", self.size(x), self.constant([]))
            self.op(
                "Shape", self.op("Range", self.constant(self.pick(0, 1, 4)), limit, self.constant(self.pick(1, 2, -1)))
            )
        else:
            self.pick(self.size, lambda x: self.op("Size", x), lambda x: self.op("Shape", x))(x)

    def make_reduce(self, x):
        kind, axes = self.pick("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMean"), self.axes(x.rank) or None
        if all(array.size for array in x.arrays):
            since, keep = 13 if kind == "ReduceSum" else 18, {"keepdims": self.pick(0, 1)}
            self.moved(kind, x, since, fixed=keep, axes=self.pick(None, axes, axes))

    def make_select(self, x):
        if self.chance(0.5):
            self.op("Where", self.weight(self.pick([], [1], [2, 1]), "bool"), x, self.pick(x, self.any(x)))
        else:
            self.op("Gather", x, self.constant(self.pick(0, -1, [0], [1, 0], [[0]], [])), axis=self.axis(x.rank))

    def make_dropout(self, x):
        if self.opset >= 12:
            ratio, training = self.pick((0, True), (0.5, False), (0, False))
            settings = self.constant(ratio, "float32"), self.constant(training, "bool")
            if all(array == setting.arrays[0] for setting in settings for array in setting.arrays):
                self.op("Dropout", x, *settings, outputs=self.pick(1, 2))

    def window(self, count, dilates=True):
        pads = self.pick(None, [self.pick(0, 1) for _ in range(2 * count)])
        lists = {name: [self.pick(1, 1, 2) for _ in range(count)] for name in ("strides", "dilations")[: 1 + dilates]}
        return (
            {"pads": pads, **lists}
            if pads or self.chance(0.7)
            else {"strides": lists["strides"], "auto_pad": "SAME_UPPER"}
        )

    def make_image(self, x):
        if x.rank < 3 or x.dtype.kind != "f" or not all(array.size for array in x.arrays):
            return
        if self.opset >= 11 and self.chance(0.3):
            scales = self.constant([1, 1, *(self.pick(1, 1.5, 2) for _ in x.shape[2:])], "float32")
            y = self.op("Resize", x, self.constant([], "float32"), scales)
        else:
            kernel, ceil = [self.pick(1, 2, 3) for _ in x.shape[2:]], self.pick(0, 1) if self.opset >= 10 else None
            window = self.window(x.rank - 2, dilates=False)
            y = self.op(self.pick("MaxPool", "AveragePool"), x, kernel_shape=kernel, ceil_mode=ceil, **window)
        self.op("Shape", y)

    def make_heads(self, x):
        if x.rank not in (2, 3):
            return
        y = self.op("MatMul", x, self.weight([x.shape[-1], 8], x.dtype))
        y = self.op("Add", y, self.weight([8], x.dtype)) if self.chance(0.7) else y
        first = len(self.scope.values)
        y = self.op("Reshape", y, self.constant([0] * (x.rank - 1) + [2, 4]))
        for _ in range(self.pick(0, 1, 2)):
            self.pick(self.make_transpose, self.make_split, self.make_slice)(y)
            y = self.scope.values[-1]
        least = np.min([array.shape for array in y.arrays], axis=0)
        self.op("Add", y, self.weight([self.pick(1, size, size) if size > 1 else 1 for size in least], x.dtype))
        del self.scope.values[first:-1]  # so that nothing else reads them

    def make_dynamic(self, x):
        sizes = [self.size(self.pick(x, x, self.any())) for _ in range(self.pick(1, 1, 2))]
        sizes += [self.constant([self.pick(-1, -1, 1, 0)])] * self.pick(0, 1)
        self.rng.shuffle(sizes)
        target = self.op("Shape", self.any()) if self.chance(0.3) else self.op("Concat", *sizes, axis=0)
        kind = self.pick("Reshape", "Reshape", "Expand", "Slice", "ConstantOfShape")
        inputs = {"Slice": lambda: (x, self.constant([0]), sizes[0]), "ConstantOfShape": lambda: (target,)}
        if kind in ("Reshape", "Slice") or all((a >= 0).all() and a.prod() < 3000 for a in target.arrays):
            self.op(kind, *inputs.get(kind, lambda: (x, target))())

    def make_layer(self, x):
        if x.rank < 2 or not all(array.size for array in x.arrays):
            return
        out, group = self.pick(1, 2, 4), self.pick(1, 1, x.shape[1])
        kind = self.pick("MatMul", "Gemm") if x.rank == 2 else self.pick("MatMul", "Conv", "ConvTranspose")
        if kind == "MatMul":
            y = self.op(kind, x, self.weight([x.shape[-1], out], x.dtype))
            y = self.op("Add", y, self.weight(self.pick([out], [out], [1, out], []), x.dtype))
        elif kind == "Gemm":
            flip = self.pick(0, 1)
            weights = self.weight([x.shape[1], out][:: 1 - 2 * flip], x.dtype)
            bias = [self.weight(self.pick([out], [1, out], [1], []), x.dtype)] * self.pick(self.opset < 11, 1)
            y = self.op(kind, x, weights, *bias, transB=flip, alpha=self.pick(None, 2.0), beta=self.pick(None, 0.5))
        else:
            shape = [out * group, x.shape[1] // group] if kind == "Conv" else [x.shape[1], out]
            weights = self.weight(shape + [self.pick(1, 1, 2) for _ in x.shape[2:]], x.dtype)
            bias = [self.weight([out * group], x.dtype)] * self.pick(0, 1)
            y = self.op(kind, x, weights, *bias, group=group, **self.window(x.rank - 2))
        for _ in range(self.pick(1, 2, 3)):
            if self.chance(0.2):
                channels = self.weight([y.shape[1]] + [1] * (y.rank - 2), x.dtype)
                y = self.op(self.pick("Add", "Sub", "Mul"), *self.rng.sample([y, channels], 2))
            elif self.chance(0.3):
                statistics = [self.weight([y.shape[1]], x.dtype) for _ in range(3)]
                variance = self.constant([4] * y.shape[1], x.dtype)
                y = self.op("BatchNormalization", y, *statistics, variance, epsilon=0.0)
            else:
                self.pick(*[self.make_binary] * 3, self.make_transpose, self.make_split, self.make_slice)(y)
                y = self.scope.values[-1]
