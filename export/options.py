"""What the user has asked of an export."""

from dataclasses import dataclass
from pathlib import Path

from export.to_onnx.build import TARGETS
from firmware_bridge.errors import UserError
from runtime.engines import GPU_TARGETS
from train.evaluation.thresholds import FALSE_ALARMS_PER_DAY


@dataclass(frozen=True)
class ExportOptions:
    target: str = "cpu"
    precision: str = "float32"
    max_loss: float = 1.0  # points of validation accuracy
    max_kb: float | None = None
    max_latency_us: float | None = None
    compress: bool = False
    false_alarms: float = FALSE_ALARMS_PER_DAY
    out: Path | None = None

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise UserError(f"no target {self.target!r}; choose from {', '.join(TARGETS)}")
        if self.precision == "float16" and self.target not in GPU_TARGETS:
            raise UserError("--fp16 only pays on a GPU; add --target cuda or tensorrt, or use --int8")
        if self.out and self.out.suffix != ".onnx":
            raise UserError(f"--out is {self.out}; name a file that ends in .onnx")
