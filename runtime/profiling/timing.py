"""The one timer, which the runtime, export and the benchmarks share."""

import time
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np
from msgspec import Struct

from firmware_bridge import Floats
from runtime.model import Predict

Key = TypeVar("Key", bound=Hashable)

ROUNDS = 5
WARM_UP_CALLS = 3


class Latency(Struct, frozen=True):
    """Percentiles of the time per call, and the windows per second of inference time."""

    calls: int
    p50_us: float
    p90_us: float
    p99_us: float
    windows_per_s: float

    def __str__(self) -> str:
        percentiles = f"p50 {self.p50_us:g} µs, p90 {self.p90_us:g} µs, p99 {self.p99_us:g} µs"
        return f"latency {percentiles}; throughput {self.windows_per_s:,.0f} windows/s"


class Timer:
    """Times calls, and keeps their percentiles in constant memory."""

    def __init__(self) -> None:
        self._calls: Counter[float] = Counter()  # Durations are rounded to three digits, so this stays small.
        self._windows = 0
        self._total_us = 0.0

    def call(self, predict: Predict, windows: Floats, per_window: bool = False) -> tuple[Floats, float]:
        """Return the answer of `predict` and the microseconds that it took, in all or `per_window`."""
        began = time.perf_counter_ns()
        answer = predict(windows)
        elapsed_us = (time.perf_counter_ns() - began) / 1e3
        shares = len(windows) if per_window else 1
        self._calls[float(f"{elapsed_us / shares:.3g}")] += shares
        self._windows += len(windows)
        self._total_us += elapsed_us
        return answer, elapsed_us / shares

    def latency(self) -> Latency | None:
        """Return the percentiles so far, or None before the first call."""
        if not self._calls:
            return None
        durations, counts = zip(*sorted(self._calls.items()), strict=True)
        ranks = np.searchsorted(np.cumsum(counts), np.array([0.5, 0.9, 0.99]) * sum(counts))
        p50, p90, p99 = (durations[rank] for rank in ranks)
        return Latency(sum(counts), p50, p90, p99, round(self._windows / self._total_us * 1e6, 1))


def time_interleaved(runners: Mapping[Key, Predict], windows: Floats, batch: int, seconds: float) -> dict[Key, Latency]:
    """Time each runner for about `seconds`, taking turns so that all meet the same noise.

    Calls go round different windows: on a single one, the branch predictor would learn the answer.
    """
    count = max(1, len(windows) // batch)
    batches = np.resize(windows, (count, batch, windows.shape[1]))
    timers = {key: Timer() for key in runners}
    for round_number in range(ROUNDS):
        for key, predict in runners.items():
            for turn in range(1 if round_number else WARM_UP_CALLS):
                predict(batches[turn % count])
            deadline = time.perf_counter() + seconds / ROUNDS
            while True:
                turn += 1
                timers[key].call(predict, batches[turn % count])
                if time.perf_counter() > deadline:
                    break
    return {key: latency for key, timer in timers.items() if (latency := timer.latency())}


def measure(predict: Predict, windows: Floats, batch: int = 1, seconds: float = 0.3) -> Latency:
    """Time one function on batches of `batch` windows for about `seconds`."""
    return time_interleaved({"": predict}, windows, batch, seconds)[""]
