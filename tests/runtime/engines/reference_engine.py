"""A whole new engine in one file: the evaluator in pure NumPy that comes with the `onnx` package."""

from onnx.reference import ReferenceEvaluator

from runtime.engines import check_finite


class ReferenceEngine:
    description = "ONNX's reference evaluator"
    max_batch = 8

    def __init__(self, content):
        self._evaluator = ReferenceEvaluator(content)

    def run(self, windows):
        check_finite(windows)
        return self._evaluator.run(["probabilities"], {"samples": windows})[0]


def check():
    pass


def start(file, threads):
    return ReferenceEngine(file.content)
