"""A damaged graph is an error before anything runs, and a graph that needs what the engine lacks says what."""

import onnx
import pytest
from onnx import numpy_helper

from runtime.engines.native.compiler import compile_graph, this_machine
from runtime.engines.native.errors import UnsupportedGraph
from runtime.engines.native.executable import Executable
from tests.runtime.engines.native.graphs import FAMILIES, Graph, forest
from tests.runtime.engines.native.test_kernels import on_onnx_runtime


def compiled(make, classes=8):
    g = Graph()
    return compile_graph(g.finish(make(g, g.input(8))), 8, classes, this_machine())


@pytest.mark.parametrize(
    "make",
    [
        lambda g, x: g("Gather", x, [0, 1, 2, 3, 4, 5, 6, 8], axis=1),
        lambda g, x: g("Gather", x, [0, 1, 2, 3, 4, 5, 6, -9], axis=1),
        lambda g, x: g("Gather", x, list(range(8)), axis=2),
        lambda g, x: g("Reshape", x, [-1, 9]),
        lambda g, x: g("Add", x, g.normal(7)),
        lambda g, x: g("MatMul", x, g.normal(9, 8)),
        lambda g, x: g("TopK", x, [9], outputs=2)[0],
        lambda g, x: g("Concat", x, g.normal(2, 1), axis=1),
        lambda g, x: g("Conv", g.input(1, 8), g.normal(1, 1, 9)),
        lambda g, x: g("Conv", g.input(1, 8), g.normal(1, 1, 1), strides=[-1]),
        lambda g, x: g("Neg", "missing"),
        lambda g, x: g("Slice", x, [0], [7], [1]),
    ],
)
def test_wrong_shapes_and_indices_are_errors(make):
    with pytest.raises(ValueError):
        compiled(make)


@pytest.mark.parametrize(
    ("attribute", "value", "fault"),
    [
        ("nodes_featureids", 8, "out of bounds"),
        ("nodes_featureids", -1, "out of bounds"),
        ("nodes_truenodeids", 10**6, "out of bounds"),
        ("nodes_falsenodeids", 2**63 - 1, "out of bounds"),
        ("tree_roots", 10**6, "out of bounds"),
        ("leaf_targetids", 99, "out of bounds"),
        ("nodes_trueleafs", 0, "cycle"),
    ],
)
def test_damaged_trees_are_errors(attribute, value, fault):
    attributes = forest(Graph(), 8)
    attributes["nodes_truenodeids"][0] = 0  # The first split leads to leaf 0, or to itself if that is not a leaf.
    compiled(lambda g, x: g("ai.onnx.ml.TreeEnsemble", x, **attributes), attributes["n_targets"])
    attributes[attribute][0] = value
    with pytest.raises(ValueError, match=fault):
        compiled(lambda g, x: g("ai.onnx.ml.TreeEnsemble", x, **attributes), attributes["n_targets"])


def test_weights_are_never_read_from_another_file(folder):
    g = Graph()
    model = onnx.load_from_string(g.finish(g("Add", g.input(8), g.normal(8))))
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(ValueError, match="another file"):
        compile_graph((folder / "model.onnx").read_bytes(), 8, 8, this_machine())


@pytest.mark.parametrize(
    ("make", "feature"),
    [
        (lambda g, x: g("Atan", x), "the operator 'Atan'"),
        (lambda g, x: g("Relu", x, surprise=1), "this form of 'Relu'"),
        (lambda g, x: g("Conv", g.input(1, 8), g.normal(1, 1, 1), auto_pad="SAME_UPPER"), "this form of convolution"),
        (lambda g, x: g("Cast", g("TopK", x, [8], outputs=2)[1], to=1), "this output of 'TopK'"),
        (lambda g, x: g("Gather", x, x), "depend on the window"),
        (lambda g, x: g("Pad", x, [0, 0, 0, 2**40]), "this large"),
        (lambda g, x: g("Add", x, g("Pad", g.normal(8), [0, 2**32])), "this large"),
    ],
)
def test_what_the_engine_lacks_is_named(make, feature):
    with pytest.raises(UnsupportedGraph, match=feature):
        compiled(make)


def damage(model, random):
    """Change one number among the shapes, indices and attributes."""
    attributes = [each for node in model.graph.node for each in node.attribute if each.ints or each.HasField("i")]
    indices = [each for each in model.graph.initializer if each.data_type == onnx.TensorProto.INT64]
    target, value = (attributes + indices)[random.integers(len(attributes + indices))], random.integers(-3, 40)
    if isinstance(target, onnx.TensorProto):
        array = numpy_helper.to_array(target).copy()
        array.flat[random.integers(array.size)] = value
        target.raw_data = array.tobytes()
    elif target.ints:
        target.ints[random.integers(len(target.ints))] = value
    else:
        target.i = value


@pytest.mark.parametrize("family", FAMILIES)
def test_a_graph_with_random_damage_is_refused_or_stays_inside_its_memory(family):
    g = Graph()
    content, refused = g.finish(*FAMILIES[family](g)), 0
    windows = g.normal(2, g.window)
    classes = on_onnx_runtime(content, windows).shape[1]
    for _ in range(6):
        damage(model := onnx.load_from_string(content), g.random)
        try:
            program = compile_graph(model.SerializeToString(), g.window, classes, this_machine())
        except (ValueError, UnsupportedGraph):
            refused += 1
        else:
            assert Executable(program).run(windows).shape == (2, classes)
    assert refused
