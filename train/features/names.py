"""Names each column of a group of features in plain words."""

from itertools import pairwise

from runtime import Card
from train.features import plug
from train.features.multiscale import MAX_SPECTRUM, POOL, QUANTILES, STRETCHES, band_widths, scale_lengths

QUANTILE_GROUPS = {
    "earlier quantiles": "of the first three quarters",
    "recent quantiles": "of the last quarter",
    "change": "of the last quarter, less that before",
}


def column_names(group: str, width: int, card: Card) -> list[str]:
    """Return a name for each of the `width` columns of `group`."""
    kind, _, scale = group.rpartition(" ")
    if group.endswith("bands"):
        lengths = scale_lengths(card.window)
        bins = band_widths(max(each for each in lengths if each <= MAX_SPECTRUM))[group.removeprefix("lines in ")]
        edges = [three_digits((bins * band + 0.5) * card.rate_hz / lengths[0]) for band in range(width + 1)]
        quantity = "sharpest line" if group.startswith("lines") else "magnitude"
        return [f"{quantity} from {low} to {high} Hz" for low, high in pairwise(edges)]
    if group in QUANTILE_GROUPS:
        return [f"{_quantile(share)} {QUANTILE_GROUPS[group]}" for share in QUANTILES]
    if group.endswith("onset"):
        return _onset_names()
    if group == "steps":
        seconds = card.window / card.rate_hz / 24
        return [
            f"rise from {reach * seconds:.2g} to {skip * seconds:.2g} s before the end" for skip, reach in STRETCHES
        ]
    if scale.isdigit():
        # Jitter is the step between two neighbours of the scale before.
        samples = POOL ** (int(scale) - kind.endswith("jitter"))
        return [f"{kind} of {f'{samples}-sample means' if samples > 1 else 'single samples'}"]
    return [group] if width == 1 else [f"{group} {column + 1}" for column in range(width)]


def three_digits(value: float) -> str:
    """Round to three significant digits, and write 1250 as that and not as 1.25e+03."""
    return f"{float(f'{value:.3g}'):g}"


def _quantile(share: float) -> str:
    return {0: "minimum", 0.5: "median", 1: "maximum"}.get(share, f"{share:.0%} quantile")


def _onset_names() -> list[str]:
    """These follow the order of `plug._onset`. Times count from the start of the two minutes."""
    blocks = [f"from {15 * block} to {15 * block + 15} s" for block in range(8)]
    steps = [f"{kind} {block}, less the first minute's" for kind in ("median", "25% quantile") for block in blocks]
    stretches = (
        "of the last 30 s, less the first minute's",
        "of the last minute, less the first's",
        "of the last 30 s, less that before",
        "of the last 30 s, less the first minute's median",
        "of the first minute, less its median",
    )
    steps += [f"{_quantile(share)} {stretch}" for stretch in stretches for share in plug.QUANTILES]
    return [*steps, *(f"{each}, over the noise" for each in steps), "noise", "first minute's median", "rise in noise"]
