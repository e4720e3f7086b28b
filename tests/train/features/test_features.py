import numpy as np
import pytest
import scipy.fft
import scipy.stats
from msgspec.structs import replace

from export.to_onnx.layers.gpu import GpuLayers
from runtime import load
from runtime.model import DEMO
from train.features.multiscale import multiscale_features
from train.features.names import column_names
from train.features.paper import paper_features
from train.features.plug import multiscale_and_plug_features
from train.models.fitted import Features
from train.onnx_builder import Graph, as_function, graph_function


def computed(function, windows, on_gpu=False):
    g = (GpuLayers if on_gpu else Graph)(windows.shape[1])
    return as_function(g.finish({"output": g.op.Concat(*function(g).values(), axis=1)}))(windows.astype(np.float32))


def reference(windows, rate_hz):
    x = windows.astype(np.float32).astype(float)
    spectrum = np.abs(scipy.fft.rfft(x))
    band = spectrum[:, scipy.fft.rfftfreq(x.shape[1], 1 / rate_hz) <= 50 + 1e-9]
    moments = [scipy.stats.skew(x, 1), scipy.stats.kurtosis(x, 1)]
    in_time = [x.mean(1), x.std(1), x.min(1), x.max(1), np.median(x, 1), *moments]
    return np.stack([*in_time, spectrum.mean(1), spectrum.std(1), spectrum.max(1), (band**2).sum(1)], axis=1)


@pytest.mark.parametrize("length", [16, 30, 31, 161, 163, 2 * 331, 2049, 3000, 7500, 7919])
@pytest.mark.parametrize(("level", "unit"), [(2.5, 1), (0, 1), (-20, 1), (3, 1e-6), (2, 1e3)])
def test_the_features_match_scipy_in_float64(length, level, unit):
    random = np.random.default_rng(length)
    windows = unit * (level + 0.1 * random.gamma(2, size=(6, length)) + 0.2 * np.sin(np.arange(length) / 9))
    ours, expected = computed(lambda g: paper_features(g, 5000), windows), reference(windows, 5000)
    floors = np.array([unit] * 5 + [10, 10] + [unit] * 3 + [unit**2])
    assert np.all(np.abs(ours - expected) <= 1e-4 * np.abs(expected) + 2e-5 * floors)


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("length", [300, 4000, 4001])
def test_the_median_holds_with_ties_spikes_and_two_levels(length, on_gpu):
    random = np.random.default_rng(0)
    stepped = np.round(random.normal(0, 2, (20, length))) * 1.88
    spiky = random.normal(1, 0.01, (20, length)) + 50 * (random.random((20, length)) < 0.01)
    two_levels = np.stack([np.arange(length) % 2, np.arange(length) > length // 2, np.arange(length) < 3]) + 2.0
    windows = np.concatenate([stepped, spiky, two_levels]).astype(np.float32)
    median = computed(lambda g: {"": paper_features(g, 1)["median"]}, windows, on_gpu)[:, 0]
    assert np.all(np.abs(median - np.median(windows, axis=1)) <= 2e-4 * windows.std(axis=1))
    assert median[:20] == pytest.approx(np.median(stepped, axis=1), abs=1e-6)


@pytest.mark.parametrize("length", [30, 120, 7500])
@pytest.mark.parametrize("function", [multiscale_features, lambda g: paper_features(g, 1)])
def test_flat_windows_have_finite_features(function, length):
    assert np.isfinite(computed(function, np.array([[0.0], [0.973], [2300.0]]).repeat(length, axis=1))).all()


def test_statistics_do_not_show_a_converters_steps():
    """Moving the steps of a coarse converter under the same signal moves each statistic by far less than a step."""
    signal = np.random.default_rng(0).normal(10, 3, (50, 7500))
    first, second = (
        computed(multiscale_features, np.round(signal / 1.88 - phase) * 1.88 + phase * 1.88) for phase in (0, 0.5)
    )
    assert np.median(np.abs((first - second).mean(axis=0))) < 0.05
    extremes = graph_function(7500, lambda g: multiscale_features(g)["maximum 1"])(np.round(signal).astype(np.float32))
    assert np.mean(extremes % 1 == 0) < 0.5


@pytest.mark.parametrize(("window", "rate_hz"), [(7500, 2000), (300, 100), (120, 1), (30, 1)])
def test_every_column_has_a_name_of_its_own(window, rate_hz):
    card = replace(load(DEMO).card, window=window, rate_hz=rate_hz)
    compute, names = multiscale_and_plug_features if rate_hz == 1 else multiscale_features, []
    for group in compute(Graph(window), rate_hz):
        width = Features(compute).select([group]).function(card)(np.ones((1, window), np.float32)).shape[1]
        names += (own := column_names(group, width, card))
        assert len(own) == width, group
    assert len(set(names)) == len(names)
