"""The benchmark's tables as plain text, for the terminal and the report alike."""

from collections.abc import Callable
from typing import NamedTuple

from train.benchmark import published
from train.benchmark.experiment import Result
from train.benchmark.protocols import REGIMES
from train.benchmark.report.summary import MEAN_OF_DEVICES, Row, Spread

COUNTERPARTS = {"single": "Tables 2 and 3", "cross": "Table 7", "lodo": "Table 9"}

Column = Callable[[Row], str]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def accuracy_tables(rows: list[Row], on_chase: bool, brief: bool) -> list[Table]:
    """With `brief`, the main columns, and only the mean where there are many devices."""
    columns = {
        "Accuracy %": _over_seeds("accuracy", 100),
        "Best seed %": lambda row: f"{100 * row.best['accuracy']:.1f} ({row.best_seed})" if row.best else "",
        "Paper %": lambda row: f"{published.ACCURACY.get((row.regime, row.device), {}).get(row.model, '')}" * on_chase,
        "Folds %": lambda row: _spread(row.folds.get("accuracy"), 100, ".1f"),
        "Own windows %": _over_seeds("own_accuracy", 100) if on_chase else lambda row: "",  # elsewhere none is shared
        "With drift %": _over_seeds("drift_accuracy", 100),
        "Hostile or not %": _over_seeds("hostile_accuracy", 100),
        **(
            {}
            if brief
            else {"Precision": _over_seeds("precision", 1, ".3f"), "Recall": _over_seeds("recall", 1, ".3f")}
        ),
        "Macro-F1": _over_seeds("macro_f1", 1, ".3f"),
        "ROC-AUC": _mean("roc_auc", ".3f"),
        **({} if brief else {"Hostile AUC with drift": _mean("drift_hostile_auc", ".3f")}),
        "Detected at 1% FP": _mean("detection_at_1pct", ".1%"),
        "Also trained on": lambda row: (
            f"{row.best['also_trained_on']:.0f} of {row.best['test_windows']:.0f}"
            if "also_trained_on" in row.best
            else ""
        ),
    }
    tables = []
    for regime, title in REGIMES.items():
        counterpart = f" (the paper's {COUNTERPARTS[regime]})" if regime in COUNTERPARTS else ""
        if chosen := _of_regime(rows, regime, brief):
            tables.append(_table(title + counterpart, chosen, columns))
    return tables


def cost_table(rows: list[Row], on_chase: bool) -> Table:
    columns = {
        "Training s": _over_seeds("training_s", 1),
        "Seconds a batch of 64": _mean("seconds_a_batch", ".5f"),
        "Windows a second": _over_seeds("windows_per_s", 1, ",.0f"),
        "Paper, on a GPU": lambda row: (
            f"{published.WINDOWS_PER_S.get(row.model, 0):,}" * (on_chase and row.model in published.WINDOWS_PER_S)
        ),
        "One window µs": _mean("latency_us", ",.0f"),
    }
    return _table("Cost on one CPU thread, before export (the paper's Table 8)", headline(rows), columns)


def alarm_table(rows: list[Row]) -> Table:
    columns = {
        "Incidents": _mean("incidents", ".0f"),
        "Caught": _mean("incidents_caught", ".1f"),
        "Median seconds to detect": _mean("seconds_to_detect", ".1f"),
        "Normal hours": _mean("normal_hours", ".2f"),
        "False alarms an hour": _mean("false_alarms_an_hour", ".2f"),
        "95% upper bound": _mean("false_alarms_an_hour_bound", ".1f"),
    }
    return _table("Alarms on the test recordings", [row for row in headline(rows) if "incidents" in row.seeds], columns)


def class_table(result: Result, on_chase: bool) -> Table:
    theirs = (
        published.ROUTER_F1.get(result.experiment.model, ())
        if on_chase and result.experiment.device == "router"
        else ()
    )
    rows = [
        [
            name,
            *(f"{value:.3f}" for value in (each.precision, each.recall, each.f1)),
            str(each.support),
            *map(str, theirs[index : index + 1]),
        ]
        for index, (name, each) in enumerate(result.classes.items())
    ]
    title = f"{result.experiment.model}, seed {result.experiment.seed}"
    return Table(title, ["Class", "Precision", "Recall", "F1", "Support", *["Paper's F1"] * bool(theirs)], rows)


def headline(rows: list[Row]) -> list[Row]:
    """One row a model: across devices if that was run."""
    chosen = _of_regime(rows, "cross", True) or _of_regime(rows, rows[0].regime, True)
    return [row for row in chosen if row.device == chosen[-1].device]


def _of_regime(rows: list[Row], regime: str, brief: bool) -> list[Row]:
    chosen = [row for row in rows if row.regime == regime]
    many = len({row.device for row in chosen}) > 4
    return [row for row in chosen if row.device == MEAN_OF_DEVICES] if brief and many else chosen


def _table(title: str, rows: list[Row], columns: dict[str, Column]) -> Table:
    """Columns that are empty throughout are left out."""
    every: dict[str, Column] = {"Device": lambda row: row.device or "", "Model": lambda row: row.model, **columns}
    cells = {name: filled for name, column in every.items() if any(filled := [column(row) for row in rows])}
    return Table(title, list(cells), [list(line) for line in zip(*cells.values(), strict=True)])


def _over_seeds(name: str, factor: float, style: str = ".1f") -> Column:
    return lambda row: _spread(row.seeds.get(name), factor, style)


def _mean(name: str, style: str) -> Column:
    return lambda row: format(row.seeds[name].mean, style) if name in row.seeds else ""


def _spread(spread: Spread | None, factor: float, style: str) -> str:
    if not spread:
        return ""
    deviation = "" if spread.deviation is None else f" ± {factor * spread.deviation:{style}}"
    return f"{factor * spread.mean:{style}}{deviation}"
