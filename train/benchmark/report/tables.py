"""Formats the benchmark's tables as plain text, for the terminal and the report alike."""

from collections.abc import Callable

from train.benchmark import published
from train.benchmark.experiment import Result
from train.benchmark.protocols import REGIMES
from train.benchmark.report.summary import LARGEST_CLASS, MEAN_OF_DEVICES, MeanStd, Row
from train.reports import Table

COUNTERPARTS = {"single": "Tables 2 and 3", "cross": "Table 7", "lodo": "Table 9"}
DETAIL_COLUMNS = ("Precision", "Recall", "Hostile AUC with drift")
CHASE_COLUMNS = ("Paper %", "Own windows %")  # Only CHASE'19 has published results, and windows that devices share.
LEAKED = "{also_trained_on:.0f} of {test_windows:.0f}"
FOLD_ALARMS = "{incidents_caught:.1f} of {incidents:.1f}, {false_alarms:.1f} false"

Column = Callable[[Row], str]


def result_tables(rows: list[Row], on_chase: bool, brief: bool) -> list[Table]:
    """Return the tables of accuracy, cost and alarms. `brief` keeps the main columns, and the mean of many devices."""
    columns: dict[str, Column] = {
        "Accuracy %": _over_seeds("accuracy", 100),
        "Best seed %": lambda row: (
            f"{100 * row.best['accuracy']:.1f} ({row.best_seed})" if "accuracy" in row.best else ""
        ),
        "Paper %": lambda row: str(published.ACCURACY.get((row.regime, row.device), {}).get(row.model, "")),
        "Folds %": lambda row: _format(row.folds.get("accuracy"), 100, ".1f"),
        "Own windows %": _over_seeds("own_accuracy", 100),
        "With drift %": _over_seeds("drift_accuracy", 100),
        "Hostile or not %": _over_seeds("hostile_accuracy", 100),
        "Hostile or not, with drift %": _over_seeds("drift_hostile_accuracy", 100),
        "Unfamiliar %": _unfamiliar,
        "Uncalibrated: accuracy %": _over_seeds("uncalibrated_accuracy", 100),
        "Uncalibrated: hostile or not %": _over_seeds("uncalibrated_hostile_accuracy", 100),
        "Precision": _over_seeds("precision", 1, ".3f"),
        "Recall": _over_seeds("recall", 1, ".3f"),
        "Macro-F1": _over_seeds("macro_f1", 1, ".3f"),
        "ROC-AUC": _mean("roc_auc", ".3f"),
        "Folds: hostile AUC": lambda row: _format(row.folds.get("hostile_auc"), 1, ".3f"),
        "Hostile AUC with drift": _mean("drift_hostile_auc", ".3f"),
        "Detected at 1% FP": _mean("detection_at_1pct", ".1%"),
        "Also trained on": lambda row: LEAKED.format(**row.best) if "also_trained_on" in row.best else "",
    }
    hidden = (DETAIL_COLUMNS if brief else ()) + (() if on_chase else CHASE_COLUMNS)
    columns = {name: column for name, column in columns.items() if name not in hidden}
    tables = []
    for regime, title in REGIMES.items():
        counterpart = f" (the paper's {COUNTERPARTS[regime]})" if regime in COUNTERPARTS else ""
        if chosen := _of_regime(rows, regime, brief):
            tables.append(_table(title + counterpart, chosen, columns))
    return [*tables, _cost_table(rows, on_chase), _alarm_table(rows)]


def _cost_table(rows: list[Row], on_chase: bool) -> Table:
    theirs = published.WINDOWS_PER_S if on_chase else {}
    columns = {
        "Training s": _over_seeds("training_s", 1),
        "Seconds per batch of 64": _mean("seconds_a_batch", ".5f"),
        "Windows per second": _over_seeds("windows_per_s", 1, ",.0f"),
        "Paper, on a GPU": lambda row: f"{theirs[row.model]:,}" if row.model in theirs else "",
        "One window µs": _mean("latency_us", ",.0f"),
    }
    return _table("Cost on one CPU thread, before export (the paper's Table 8)", headline(rows), columns)


def _alarm_table(rows: list[Row]) -> Table:
    columns = {
        "Incidents": _mean("incidents", ".0f"),
        "Caught": _mean("incidents_caught", ".1f"),
        "Median seconds to detect": _mean("seconds_to_detect", ".1f"),
        "Normal hours": _mean("normal_hours", ".2f"),
        "False alarms per hour": _mean("false_alarms_an_hour", ".2f"),
        "95% upper bound": _mean("false_alarms_an_hour_bound", ".1f"),
        "Folds: caught": lambda row: FOLD_ALARMS.format(**_means(row.folds)) if "incidents" in row.folds else "",
    }
    return _table("Alarms on the test recordings", [row for row in headline(rows) if "incidents" in row.seeds], columns)


def class_table(result: Result, on_chase: bool) -> Table:
    """Return the precision, recall and F1 of each class, beside the paper's F1 where it gives one."""
    experiment, header = result.experiment, ["Class", "Precision", "Recall", "F1", "Support"]
    rows = [
        [name, *(f"{value:.3f}" for value in (each.precision, each.recall, each.f1)), str(each.support)]
        for name, each in result.classes.items()
    ]
    if on_chase and experiment.device == "router" and (theirs := published.ROUTER_F1.get(experiment.model)):
        header, rows = [*header, "Paper's F1"], [[*row, str(f1)] for row, f1 in zip(rows, theirs, strict=True)]
    return Table(f"{experiment.model}, seed {experiment.seed}", header, rows)


def headline(rows: list[Row]) -> list[Row]:
    """Return one row per model, from the cross-device regime if that was run."""
    chosen = _of_regime(rows, "cross", True) or _of_regime(rows, rows[0].regime, True)
    return [row for row in chosen if row.device == chosen[-1].device and row.model != LARGEST_CLASS]


def _of_regime(rows: list[Row], regime: str, brief: bool) -> list[Row]:
    chosen = [row for row in rows if row.regime == regime]
    many = len({row.device for row in chosen}) > 4
    return [row for row in chosen if row.device == MEAN_OF_DEVICES] if brief and many else chosen


def _table(title: str, rows: list[Row], columns: dict[str, Column]) -> Table:
    """Build a table, leaving out the columns that are empty throughout."""
    every: dict[str, Column] = {"Device": lambda row: row.device or "", "Model": lambda row: row.model, **columns}
    cells = {name: filled for name, column in every.items() if any(filled := [column(row) for row in rows])}
    return Table(title, list(cells), [list(line) for line in zip(*cells.values(), strict=True)])


def _over_seeds(name: str, factor: float, style: str = ".1f") -> Column:
    return lambda row: _format(row.seeds.get(name), factor, style)


def _unfamiliar(row: Row) -> str:
    share = row.seeds.get("unfamiliar")
    return f"{100 * share.mean:.1f}" if share and share.mean else ""


def _means(metrics: dict[str, MeanStd]) -> dict[str, float]:
    return {name: value.mean for name, value in metrics.items()}


def _mean(name: str, style: str) -> Column:
    return lambda row: format(row.seeds[name].mean, style) if name in row.seeds else ""


def _format(value: MeanStd | None, factor: float, style: str) -> str:
    if not value:
        return ""
    std = "" if value.std is None else f" ± {factor * value.std:{style}}"
    return f"{factor * value.mean:{style}}{std}"
