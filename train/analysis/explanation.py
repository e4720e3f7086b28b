"""Explains a model file's answers, and reports the causes as a table, as JSON and as a plot."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.axes import Axes
from msgspec import Struct

from firmware_bridge import Floats
from firmware_bridge.text import printable
from runtime import Model
from runtime.console import print_table
from runtime.model_file import read_model_file
from train.analysis.examples import Question
from train.analysis.saliency import STRETCHES, Saliency, saliency
from train.analysis.shapley import FeatureModel, cut_at_features, shap_values
from train.features.names import three_digits
from train.progress import log, track
from train.reports import RESULTS, write_report
from train.reports.plots import panels, png

PRINTED, DRAWN = 5, 12
PLOT, UNIT = "explanation.png", "log-odds"
SMALLEST = 1e-6  # Probabilities are known no closer to 0 than this.
NEGLIGIBLE = 0.05  # In log-odds.
RED, BLUE = "tab:red", "tab:blue"


class Explanation(Struct):
    """Why some windows look like `label`. Each cause has the log-odds that it adds on average, the largest first."""

    label: str
    windows: int
    log_odds: float
    normal_log_odds: float
    causes: dict[str, float]
    stretches: dict[str, float] = {}  # For saliency: the same over time.


def explain(model: Model, questions: list[Question], basis: str, data: str, as_json: bool, out: Path | None) -> None:
    """Write the plot and the figures into `out`, by default a new folder under reports/, and print the main causes."""
    features = cut_at_features(read_model_file(model.path))
    method = "SHAP values" if features else "saliency by occlusion"
    figure, axes = panels(2 * len(questions), columns=2, size=(6.5, 3.4))
    explanations = []
    for question, left, right in track(
        zip(questions, axes[::2], axes[1::2], strict=True), "Explaining", len(questions)
    ):
        score = _log_odds_of(np.isin(model.classes, question.classes))
        means = (float(score(model.predict(each)).mean()) for each in (question.windows, question.normal))
        found = Explanation(question.title, len(question.windows), next(means), next(means), {})
        if features:
            found.causes = _by_feature(features, score, question, right)
        else:
            found.causes, found.stretches = _by_saliency(model, score, question, right)
        _draw_causes(left, found)
        explanations.append(found)
    figure.suptitle(title := f"{model.path.name} on {data}: {method}, against {basis}")
    described = {"file": model.name, "data": data, "method": method, "against": basis, "explanations": explanations}
    files = {RESULTS: msgspec.json.encode(described), PLOT: png(figure)}
    folder = write_report(f"{model.path.stem}-explained-on-{data}", files, out)
    if as_json:
        print(files[RESULTS].decode())
    else:
        print(printable(title), end="\n\n")
        for each in explanations:
            rows = [
                [name, f"{value:+.2f}"] for name, value in list(each.causes.items())[:PRINTED] if value >= NEGLIGIBLE
            ]
            print_table(_title(each), ["Cause", f"Adds, in {UNIT}"], rows or [["nothing that the model sees", ""]])
    log(f"Wrote {PLOT} and {RESULTS} in {folder}")


def _log_odds_of(is_chosen: np.ndarray) -> Callable[[Floats], Floats]:
    """Return the function from probabilities to the log-odds of the chosen classes, which is what alarms add up."""
    return lambda p: np.log((p[:, is_chosen].sum(axis=1) + SMALLEST) / (p[:, ~is_chosen].sum(axis=1) + SMALLEST))


def _ranked(names: list[str], values: np.ndarray) -> dict[str, float]:
    return {names[index]: round(float(values[index]), 4) for index in np.argsort(-values, kind="stable")}


def _by_feature(model: FeatureModel, score: Callable, question: Question, panel: Axes) -> dict[str, float]:
    values = shap_values(model, score, question.windows, question.normal)
    shown = np.argsort(-values.mean(axis=0), kind="stable")[:DRAWN]
    is_higher = model.features(question.windows) > np.median(model.features(question.normal), axis=0)
    rows = np.arange(len(shown)) + np.linspace(-0.25, 0.25, len(values))[:, None]
    for colour, label, chosen in (RED, "above normal", is_higher[:, shown]), (BLUE, "below", ~is_higher[:, shown]):
        panel.scatter(values[:, shown][chosen], rows[chosen], 6, colour, label=label)
    panel.axvline(0, color="gray", linewidth=0.5)
    panel.set(yticks=[], ylim=(len(shown) - 0.5, -0.5), xlabel=f"SHAP value, in {UNIT}", title="Each window")
    panel.legend(title="The feature is", fontsize=7, title_fontsize=7)
    return _ranked(model.names, values.mean(axis=0))


def _by_saliency(model: Model, score: Callable, question: Question, panel: Axes) -> tuple[dict[str, float], ...]:
    found = saliency(lambda windows: score(model.predict(windows)), question.windows, question.normal, model.rate_hz)
    _draw_map(panel, found)
    causes = _ranked(["level", *_ranges(found.hertz, "Hz")], np.append(found.level, found.by_band))
    return causes, _ranked(_ranges(found.seconds, "s"), found.by_stretch)


def _ranges(edges: np.ndarray, unit: str) -> list[str]:
    return [f"{low} to {high} {unit}" for low, high in pairwise(map(three_digits, edges))]


def _draw_map(panel: Axes, found: Saliency) -> None:
    # With this floor on the colour scale, noise stays pale.
    limit = max(np.abs(found.by_tile).max(), max(found.level, *found.by_band) / STRETCHES, NEGLIGIBLE)
    mesh = panel.pcolormesh(
        found.seconds, range(len(found.hertz)), found.by_tile, cmap="RdBu_r", vmin=-limit, vmax=limit
    )
    panel.set_yticks(range(len(found.hertz)), list(map(three_digits, found.hertz)))
    panel.set(xlabel="seconds into the window", ylabel="Hz", title="Over time and frequency")
    panel.figure.colorbar(mesh, label=f"adds, in {UNIT}")


def _draw_causes(panel: Axes, found: Explanation) -> None:
    names, values = list(found.causes)[:DRAWN], list(found.causes.values())[:DRAWN]
    panel.barh(names, values, color=[RED if value > 0 else BLUE for value in values])
    panel.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"adds on average, in {UNIT}", title=_title(found))


def _title(found: Explanation) -> str:
    odds = f"{UNIT} {found.log_odds:+.1f}, where normal is {found.normal_log_odds:+.1f}"
    return f"{found.label}, {found.windows} windows: {odds}"
