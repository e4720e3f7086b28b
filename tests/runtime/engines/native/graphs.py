"""Small random graphs, one family per kernel or operator. Each takes [batch, window] and gives [batch, n]."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FAMILIES = {}
OPSETS = {"": 18, "ai.onnx.ml": 5, "com.microsoft": 1}


class Graph:
    def __init__(self, seed=0):
        self.random, self.nodes, self.constants = np.random.default_rng(seed), [], []

    def size(self, low, high):
        """Small sizes come up as often as large ones, as that is where the remainders of loops go wrong."""
        return round(math.exp(self.random.uniform(math.log(low), math.log(high))))

    def normal(self, *shape, scale=1.0):
        return np.array(self.random.normal(0, scale, shape), np.float32)

    def weights(self, *shape, limit=64):
        return self.random.integers(-limit, limit + 1, shape).astype(np.int8)

    def input(self, *shape):
        self.window = math.prod(shape)
        return self("Reshape", "samples", [-1, *shape])

    def __call__(self, operator, *inputs, outputs=1, **attributes):
        domain, _, name = operator.rpartition(".")
        names = [f"v{len(self.nodes)}.{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(name, list(map(self._name, inputs)), names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.array(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def finish(self, *values):
        self("Concat", *(self("Flatten", value) for value in values), axis=1)
        output = self.nodes[-1].output[0] = "probabilities"
        samples = helper.make_tensor_value_info("samples", TensorProto.FLOAT, ["batch", self.window])
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "test", [samples], [result], self.constants)
        opsets = [helper.make_opsetid(*each) for each in OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def family(function):
    FAMILIES[function.__name__] = function
    return function


@family
def unary(g):
    x = g("Mul", g.input(g.size(1, 80)), 8.0)
    names = ("Abs", "Exp", "HardSigmoid", "Neg", "Reciprocal", "Relu", "Sigmoid", "Sign", "Tanh")
    positive = g("Exp", x)
    return *(g(name, x) for name in names), g("Log", positive), g("Sqrt", positive), g("Clip", x, -1.0, 2.0)


@family
def broadcasting(g):
    shape = g.size(1, 4), g.size(1, 5), g.size(1, 40)
    x = g.input(*shape)
    others = [g.normal(*np.where(g.random.random(3) < 0.5, 1, shape)) for _ in range(7)]
    names = ("Add", "Sub", "Mul", "Div", "Min", "Max")
    return *map(g, names, [x] * 6, others), g("Cast", g("GreaterOrEqual", x, others[6]), to=1)


@family
def moving_data(g):
    rows, columns = g.size(2, 9), g.size(3, 40)
    x = g("Neg", g.input(rows, 2, columns))
    return (
        g("Transpose", x, perm=[0, *1 + g.random.permutation(3)]),
        g("Slice", x, [1, -columns + 1], [99, -1], [1, 3], [1, g.size(1, 3)]),
        g("Pad", x, [0, 1, 0, 2, 0, 0, 3, 1], 0.5),
        g("Concat", x, g("Abs", x), axis=g.size(1, 3)),
        g("Gather", x, [1, 0], axis=2),
        g("Gather", x, -1, axis=1),
        g("Gather", x, g.random.integers(-columns, columns, (3, 7)), axis=3),
        g("Gather", x, g.random.integers(0, rows, 4), axis=1),
    )


@family
def reductions(g):
    x = g.input(g.size(1, 12), g.size(1, 5), g.size(1, 300))
    names, axes = ("ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax"), ([-1], [1], [1, 3], [2, 3])
    return [g(name, x, axes[n], keepdims=n % 2) for name, n in zip(names, g.random.permutation(4), strict=True)]


@family
def normalisations(g):
    channels, width = g.size(1, 4), g.size(4, 200)
    x = g.input(channels, width)
    return (
        g("InstanceNormalization", x, g.normal(channels), g.normal(channels), epsilon=0.01),
        g("LayerNormalization", x, g.normal(width), g.normal(width)),
        g("Softmax", g("Mul", x, 30.0), axis=g.size(1, 2)),
    )


@family
def sorting(g):
    length = g.size(1, 600)
    x = g("Clip", g.input(2, length), -1.0, 1.0)  # This makes ties.
    return [g("TopK", x, [k], largest=n, outputs=2)[0] for n, k in enumerate((length, g.size(1, length)))]


@family
def float_products(g):
    rows, depth, columns = g.size(1, 40), g.size(1, 90), g.size(1, 150)
    x = g.input(2, rows, depth)
    return (
        g("MatMul", x, g.normal(depth, columns, scale=0.1)),
        g("MatMul", g.normal(2, columns, rows, scale=0.1), x),
        g("MatMul", x, g("Transpose", g("Mul", x, 0.1), perm=[0, 1, 3, 2])),
        g("Gemm", g("Flatten", x), g.normal(3, g.window, scale=0.01), g.normal(3), transB=1, alpha=2.0, beta=0.5),
    )


@family
def block_diagonal_products(g):
    run, blocks = 2 ** g.size(1, 3), g.size(2, 40)
    matrix = np.kron(np.eye(blocks, dtype=np.float32), np.ones((run, 1), np.float32)) * g.normal(run * blocks, 1)
    return [g("MatMul", g.input(3, run * blocks), matrix)]


@family
def convolution(g):
    channels, filters, taps = g.size(1, 20), g.size(1, 40), g.size(1, 5)
    x, kernel = g.input(channels, g.size(12, 60)), g.normal(filters, channels, taps, scale=0.1)
    y = g("Conv", x, kernel, g.normal(filters), pads=[1, 2], strides=[g.size(1, 3)])
    return y, g("MaxPool", y, kernel_shape=[3], strides=[2], pads=[0, 1])


@family
def dilated_and_grouped_convolution(g):
    groups, taps, dilation = g.size(2, 20), g.size(1, 4), g.size(1, 5)
    x = g.input(2 * groups, g.size(20, 60))
    shapes = {1: (3, 2 * groups), groups: (3 * groups, 2), 2 * groups: (2 * groups, 1)}
    results = [
        g("Conv", x, g.normal(*shape, taps, scale=0.1), g.normal(shape[0]), group=n, dilations=[dilation], pads=[4, 0])
        for n, shape in shapes.items()
    ]
    y = g("Relu", results[0])
    pooled = g("AveragePool", y, kernel_shape=[3], strides=[2], pads=[1, 0], count_include_pad=1)
    return *results, pooled, g("GlobalAveragePool", y), g("GlobalMaxPool", y)


@family
def other_exporters_layers(g):
    channels, width = g.size(1, 9), 2 * g.size(1, 30)
    x = g("Mul", g.input(channels, width), 3.0)
    statistics = [*g.normal(3, channels), np.abs(g.normal(channels)) + 0.1]
    batch = g("Shape", x, end=1)
    return (
        *(g(name, x) for name in ("Elu", "Erf", "HardSwish", "LeakyRelu", "LogSoftmax")),
        g("BatchNormalization", x, *statistics),
        g("PRelu", x, g.normal(channels, 1)),
        g("Sum", g("Pow", x, 2.0), g("Pow", g("Abs", x), 0.5), x),
        g("Where", g("Less", x, 1.0), x, g("Cast", g("Greater", x, 2.0), to=1)),
        g("ReduceL2", x, [2]),
        g("Reshape", g("Squeeze", g("Unsqueeze", x, [1]), [1]), g("Concat", batch, [-1], axis=0)),
        g("Expand", g("ReduceSumSquare", x, [1]), [1, 2, 1]),
        *g("Split", x, axis=2, num_outputs=2, outputs=2)[::-1],
    )


@family
def attention(g):
    heads = g.size(1, 4)
    x = g.input(g.size(1, 40), heads * g.size(2, 32))
    return [g("com.microsoft.MultiHeadAttention", x, g("Tanh", x), g("Abs", x), num_heads=heads)]


@family
def integer_products(g):
    depth, columns, zero = g.size(1, 300), g.size(1, 150), np.uint8(g.size(1, 255))
    x = g("QuantizeLinear", g.input(g.size(1, 30), depth), 2.0**-6, zero)  # A power of two leaves no doubt in rounding.
    weights, scales = g.weights(depth, columns), g.normal(columns, scale=0.001)
    return (
        g("Cast", g("MatMulInteger", x, weights, zero), to=1),
        g("com.microsoft.MatMulIntegerToFloat", x, weights, 0.02, scales, zero, "", g.normal(columns)),
        g("DequantizeLinear", x, 0.3, zero),
    )


@family
def integer_convolution(g):
    channels, filters, zero = g.size(1, 30), g.size(1, 40), np.uint8(g.size(90, 160))
    x = g("QuantizeLinear", g.input(g.size(8, 60), channels), 2.0**-5, zero)
    kernel, scales = g.weights(filters, channels, g.size(1, 4)), np.float32(2.0 ** g.random.integers(-9, -6, filters))
    bias = g.random.integers(-999, 999, filters).astype(np.int32)
    rest = 2.0**-5, zero, kernel, scales, np.zeros(filters, np.int8), 2.0**-4, np.uint8(9), bias
    last = g("com.microsoft.QLinearConv", x, *rest, pads=[1, 1], strides=[g.size(1, 2)], channels_last=1)
    first = g("QLinearConv", g("Transpose", x, perm=[0, 2, 1]), *rest)
    pooled = g("com.microsoft.NhwcMaxPool", last, kernel_shape=[2], strides=[2])
    return [g("DequantizeLinear", each, 1.0) for each in (pooled, first)]


@family
def stock_quantizers_layers(g):
    depth, columns, zero = g.size(1, 60), g.size(1, 40), np.uint8(g.size(90, 160))
    x = g("QuantizeLinear", g.input(depth), 2.0**-5, zero), 2.0**-5, zero
    scaling = np.float32(2.0 ** g.random.integers(-9, -6, columns)), np.zeros(columns, np.int8)
    bias, output = g.random.integers(-999, 999, columns).astype(np.int32), (2.0**-4, np.uint8(99))
    steps = g("Reshape", x[0], [-1, 1, depth])
    results = (
        g("QLinearMatMul", *x, g.weights(depth, columns), *scaling, *output),
        g("com.microsoft.QGemm", *x, g.weights(columns, depth), *scaling, bias, *output, transB=1),
        g("QLinearConv", steps, *x[1:], g.weights(columns, 1, 3), *scaling, *output, dilations=[2], pads=[4, 0]),
    )
    return [g("DequantizeLinear", each, 1.0) for each in results]


@family
def lstm(g):
    features, hidden = g.size(1, 20), g.size(1, 40)
    x = g("Transpose", g.input(g.size(1, 12), features), perm=[1, 0, 2])
    matrices = (g.normal(1, 4 * hidden, each, scale=0.3) for each in (features, hidden))
    steps, last = g("LSTM", x, *matrices, g.normal(1, 8 * hidden), hidden_size=hidden, outputs=2)
    return g("Reshape", last, [-1, hidden]), g("Transpose", steps, perm=[2, 0, 1, 3])


@family
def integer_lstm(g):
    features, hidden = g.size(1, 20), g.size(2, 40)
    x = g("Transpose", g.input(g.size(1, 12), features), perm=[1, 0, 2])
    inputs = x, g.weights(1, features, 4 * hidden), g.weights(1, hidden, 4 * hidden), g.normal(1, 8 * hidden)
    scaling = [np.float32([0.005]), np.int8([0])] * 2
    _, last = g("com.microsoft.DynamicQuantizeLSTM", *inputs, *[""] * 4, *scaling, hidden_size=hidden, outputs=2)
    return [g("Reshape", last, [-1, hidden])]


def forest(g, features):
    """The attributes of random trees of uneven depth, some of whose thresholds are exactly the clipped value 1."""
    splits, leaves, targets = [], g.size(2, 30), g.size(1, 20)

    def grow(depth):
        if depth and g.random.random() < depth / 12:
            return 1, g.random.integers(leaves)
        low, high = grow(depth + 1), grow(depth + 1)
        splits.append((*low, *high))
        return 0, len(splits) - 1

    # ONNX Runtime 1.23 takes a root for a leaf if its sides have one number.
    roots = [root for _, root in (grow(0) for _ in range(g.size(3, 40))) if splits[root][1] != splits[root][3]]
    names = ("nodes_trueleafs", "nodes_truenodeids", "nodes_falseleafs", "nodes_falsenodeids")
    return dict(zip(names, np.array(splits).T.tolist(), strict=True)) | {
        "n_targets": targets,
        "tree_roots": roots,
        "nodes_featureids": g.random.integers(0, features, len(splits)).tolist(),
        "nodes_splits": numpy_helper.from_array(np.minimum(g.normal(len(splits)), 1)),
        "nodes_modes": numpy_helper.from_array(np.zeros(len(splits), np.uint8)),
        "leaf_targetids": g.random.integers(0, targets, leaves).tolist(),
        "leaf_weights": numpy_helper.from_array(g.normal(leaves)),
    }


@family
def trees(g):
    x = g("Min", g.input(g.size(1, 30)), 1.0)
    return [g("ai.onnx.ml.TreeEnsemble", x, **forest(g, g.window))]


def look_ups(g):
    rows, length = g.size(1, 5), g.size(2, 700)
    x = g.input(rows, length)
    sides = g.random.integers(-length, length, (2, rows, length)).astype(np.int32)
    following = g("Where", g("Less", g("Gather", x, g.random.permutation(length), axis=2), 0.0), *sides)
    reached = g("Gather", following, g.random.integers(0, length, g.size(1, 40)), axis=2)
    reached = g("GatherElements", following, g("GatherElements", following, reached, axis=2), axis=2)
    return g("GatherElements", g("Abs", x), reached, axis=2), g("Gather", g.normal(length, 3), reached)


def long_rows(g):
    rows, length = g.size(1, 9), g.size(600, 20_000)
    x = g.input(rows, length)
    return g("ReduceMean", x, [2]), g("ReduceMax", x, [1]), g("MatMul", x, g.normal(length, 5, scale=length**-0.5))


def wide_lstm(g):
    hidden = 16 * g.random.integers(5, 10).item()
    x = g("Transpose", g.input(3, 8), perm=[1, 0, 2])
    matrices = (g.normal(1, 4 * hidden, each, scale=0.1) for each in (8, hidden))
    _, last = g("LSTM", x, *matrices, g.normal(1, 8 * hidden), hidden_size=hidden, outputs=2)
    return [g("Reshape", last, [-1, hidden])]


CPU_ONLY = ("attention", "integer", "stock_quantizers", "trees")
GPU_FAMILIES = {name: each for name, each in FAMILIES.items() if not name.startswith(CPU_ONLY)}
GPU_FAMILIES |= {each.__name__: each for each in (look_ups, long_rows, wide_lstm)}
