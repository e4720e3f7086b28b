"""The Fourier transform as a few small matrix products.

ONNX Runtime's own DFT is fifty times slower at 7500 samples, is inaccurate in float32, and TensorRT 10 lacks it.
Complex tensors are held as [batch, rows, 2, columns], with the real part before the imaginary.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len

from train.onnx_builder import Graph, Value

MAX_DIRECT_LENGTH = 160  # Up to this length, one matrix product is quickest.
MAX_FACTOR = 160
TABLES = "Fourier tables"


def power_spectrum(g: Graph, x: Value, length: int) -> tuple[Value, NDArray]:
    """Return the squared magnitudes [batch, n] of real `x`, and each column's bin. Some bins come twice."""
    if length <= MAX_DIRECT_LENGTH:
        bins = np.arange(length // 2 + 1)
        waves = _roots(np.outer(np.arange(length), bins), length)
        parts = [g.op.MatMul(x, g.table(part, TABLES)) for part in (waves.real, waves.imag)]
    elif max(_factors(length)) <= MAX_FACTOR:
        parts, bins = _transform(g, x, length, real=True)
        bins = np.minimum(bins, length - bins)
    else:
        parts, bins = _bluestein(g, x, length)
    power = g.reshape(g.op.Add(*(g.op.Mul(part, part) for part in parts)), bins.size)
    if bins.max() > length // 2:
        wanted = np.flatnonzero(bins <= length // 2)
        return g.op.Gather(power, g.constant(wanted, np.int32), axis=1), bins.ravel()[wanted]
    return power, bins.ravel()


def _transform(g: Graph, x: Value, length: int, real: bool) -> tuple[list[Value], NDArray]:
    """Return the real and imaginary parts, by Cooley-Tukey in three stages, and their bins, which are shuffled."""
    n1, n2, n3 = _factors(length)
    rows = n1 // 2 + 1 if real else n1  # The other rows mirror these.
    first = _as_real(_roots(np.outer(np.arange(rows), np.arange(n1)), n1))[:, : n1 if real else None]
    z = g.op.MatMul(g.constant(first), g.reshape(x, first.shape[1], n2 * n3))
    partial_bins = np.arange(rows)[:, None] + n1 * np.arange(n2)
    second = _as_real(_roots(partial_bins[..., None] * np.arange(n2), n1 * n2))  # It includes the first twiddles.
    z = g.op.MatMul(g.table(second, TABLES), g.reshape(z, rows, 2 * n2, n3))
    z = _multiply(g, g.reshape(z, rows * n2, 2, n3), _roots(np.outer(partial_bins, np.arange(n3)), length))
    last = _as_real(_roots(np.outer(np.arange(n3), np.arange(n3)), n3))
    z = g.reshape(z, rows * n2, 2 * n3)
    parts = [g.op.MatMul(z, g.constant(last[part::2].T)) for part in (0, 1)]
    return parts, partial_bins.reshape(-1, 1) + n1 * n2 * np.arange(n3)


def _bluestein(g: Graph, x: Value, length: int) -> tuple[list[Value], NDArray]:
    """Transform a length with a large prime factor, by a convolution of a length with none. Phases are left wrong."""
    size = next_fast_len(length + length // 2 + 1, real=True)
    chirp = _roots(np.arange(length) ** 2, 2 * length)
    chirped = g.op.Mul(g.reshape(x, 1, length), g.table(np.array([chirp.real, chirp.imag]), TABLES))
    parts, bins = _transform(g, g.op.Pad(chirped, [0, 0, 0, 0, 0, size - length]), size, real=False)
    lags = np.arange(size) - size * (np.arange(size) > length // 2)
    z = g.reshape(g.op.Concat(*parts, axis=2), len(bins), 2, bins.shape[1])
    z = _multiply(g, z, np.fft.fft(_roots(lags**2, 2 * length).conj())[bins] / size)
    places = bins[:, None, :] + size * np.arange(2)[:, None]
    in_order = g.op.Gather(g.reshape(z, 2 * size), g.constant(np.argsort(places.ravel()), np.int32), axis=1)
    parts, bins = _transform(g, in_order, size, real=False)
    return parts, -bins % size  # A forward transform, read backwards, is the inverse.


def _multiply(g: Graph, z: Value, table: NDArray) -> Value:
    straight = g.op.Mul(z, g.table(np.stack([table.real, table.real], axis=1), TABLES))
    crossed = g.op.Mul(g.op.Gather(z, [1, 0], axis=2), g.table(np.stack([-table.imag, table.imag], axis=1), TABLES))
    return g.op.Add(straight, crossed)


def _factors(length: int) -> tuple[int, int, int]:
    """Return the three factors that run fastest, by measured weights. Narrow products waste the vector lanes."""
    divisors = [n for n in range(1, length + 1) if length % n == 0]
    triples = [(a, b, length // a // b) for a in divisors for b in divisors if length // a % b == 0]
    return min(triples, key=lambda n: n[0] + 3 * n[1] * max(24 / n[2], 1) + 1.5 * n[2] + length * (n[0] < 3))


def _roots(powers: NDArray, order: int) -> NDArray:
    return np.exp(-2j * np.pi * (powers % order) / order)


def _as_real(matrix: NDArray) -> NDArray:
    """Rewrite a complex matrix as a real one that takes all real parts, then all imaginary, and interleaves them."""
    real_rows = np.concatenate([matrix.real, -matrix.imag], axis=-1)
    imaginary_rows = np.concatenate([matrix.imag, matrix.real], axis=-1)
    return np.stack([real_rows, imaginary_rows], axis=-2).reshape(*matrix.shape[:-2], -1, 2 * matrix.shape[-1])
