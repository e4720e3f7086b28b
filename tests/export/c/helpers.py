import subprocess
from pathlib import Path

from export.c.graph import compile_to_c
from export.c.library import plain_files
from tests.support import ROOT

HERE = ROOT / "tests/export/c"
STRICT = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"
SANITIZED = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
WITH_MODEL = "-DPOWERRT_SIMULATED_SENSOR", "-include", "model.h", "model.c"


def write_model(content, card):
    """Write model.c and model.h into the current folder."""
    compiled = compile_to_c(content, card)
    for name, text in zip(("model.c", "model.h"), plain_files(compiled, card), strict=True):
        Path(name).write_text(text)
    return compiled


def on_host(main, *options):
    """Build the model with `main`, and return the function from its stdin to its stdout."""
    subprocess.run(["gcc", *STRICT, *options, *WITH_MODEL, main, "-lm"], check=True)
    return lambda data: subprocess.run(["./a.out"], input=data, stdout=subprocess.PIPE, check=True).stdout
