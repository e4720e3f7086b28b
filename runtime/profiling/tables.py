"""Prints what `powerrt bench` has measured."""

from pathlib import Path

from firmware_bridge.text import printable
from runtime.console import print_table
from runtime.profiling.profile import BATCHES, Profile

MIN_SHARE = 0.005  # Layers that take less are summed up in one row.


def print_profiles(rows: list[Profile]) -> None:
    """Print the latencies and throughputs, and any layers and comparisons."""
    single, batched = [], []
    for row in rows:
        name, latency = Path(row.file).name + (" (simulated)" if row.simulated else ""), row.latency
        times = (latency.p50_us, latency.p90_us, latency.p99_us, round(row.file_bytes / 1e3), row.load_ms)
        figures = [
            *map("{:g}".format, times),
            str(row.peak_memory_mb),
            f"{row.cpu_percent:g}" if row.cpu_percent else "",
            str(row.energy),
        ]
        single.append([name, row.target, *figures])
        for threads in sorted({each.threads for each in row.throughput}):
            rates = (f"{each.windows_per_s:,.0f}" for each in row.throughput if each.threads == threads)
            batched.append([name, row.target, str(threads), *rates])
    header = ["File", "Target", "p50 µs", "p90 µs", "p99 µs", "kB", "Load ms", "Peak MB", "CPU %", "Energy per window"]
    print_table("One window at a time, from raw samples to probabilities", header, single)
    print_table("Windows per second", ["File", "Target", "Threads", *(f"Batch {batch}" for batch in BATCHES)], batched)
    for row in rows:
        _print_layers(row)
    _print_comparison([(row, row.other) for row in rows if row.other])
    print(rows[0].machine, *dict.fromkeys(row.engine for row in rows), sep="\n")


def _print_layers(row: Profile) -> None:
    small = [layer for layer in row.layers if layer.share < MIN_SHARE]
    cells = [
        (str(number), layer.operators, f"[{', '.join(map(str, layer.shape))}]", layer.us, layer.share)
        for number, layer in enumerate(row.layers, 1)
        if layer.share >= MIN_SHARE
    ]
    if small:
        cells.append(("", f"{len(small)} smaller layers", "", sum(e.us for e in small), sum(e.share for e in small)))
    lines = [[*names, f"{us:.2f}", f"{share:.1%}"] for *names, us, share in cells]
    print_table(f"{Path(row.file).name}: time per layer", ["", "Operators", "Result", "µs", "Share"], lines)


def _print_comparison(pairs: list[tuple[Profile, Profile]]) -> None:
    lines = []
    for here, there in pairs:
        times = here.latency.p50_us, there.latency.p50_us
        rates = [max((each.windows_per_s for each in side.throughput), default=0) for side in (here, there)]
        name = Path(here.file).name + ("" if there.digest in ("", here.digest) else " (the files differ)")
        latency = [*map("{:g}".format, times), f"{times[1] / (times[0] or 1):.2f}x"]
        lines.append([name, here.target, *latency, *map("{:,.0f}".format, rates), f"{rates[0] / (rates[1] or 1):.2f}x"])
    header = ["File", "Target", "p50 µs here", "There", "Speed-up", "Best windows/s here", "There", "Speed-up"]
    print_table("This machine beside the other", header, lines)
    for other in dict.fromkeys(f"There: {there.machine}; {there.engine}" for _, there in pairs):
        print(printable(other))
