"""The options of an export."""

from dataclasses import dataclass
from pathlib import Path

from export.targets import DEFAULT_TARGET, TARGETS
from firmware_bridge import UserError
from train.evaluation.thresholds import FALSE_ALARMS_PER_DAY


@dataclass(frozen=True)
class ExportOptions:
    """The target, the precision and the budgets that the user asked for."""

    target: str = DEFAULT_TARGET
    precision: str = "float32"
    max_loss: float = 1.0  # In points of validation accuracy, and of each class's recall.
    max_kb: float | None = None
    max_latency_us: float | None = None
    max_ram_kb: float | None = None
    compress: bool = False
    false_alarms: float = FALSE_ALARMS_PER_DAY
    out: Path | None = None

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise UserError(f"no target {self.target!r}; choose from {', '.join(TARGETS)}")
        if self.precision not in TARGETS[self.target].layers:
            able = " or ".join(name for name, target in TARGETS.items() if self.precision in target.layers)
            raise UserError(f"the target {self.target} has no {self.precision}; add --target {able}, or use --int8")
        if self.max_ram_kb is not None and not TARGETS[self.target].footprint:
            raise UserError("--max-ram is for a microcontroller; add --target c")
        if self.out and self.out.suffix != ".onnx":
            raise UserError(f"--out is {self.out}; name a file that ends in .onnx")

    @property
    def is_limited(self) -> bool:
        """Whether there is a budget of size, latency or RAM."""
        return any(each is not None for each in (self.max_kb, self.max_latency_us, self.max_ram_kb))
