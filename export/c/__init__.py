"""Generates dependency-free C from a model file, with emx-onnx-cgen, and writes its header."""

from pathlib import Path

import onnx

from export.c.arena import constant_bytes, share_temporaries, tables_to_flash
from firmware_bridge import UserError
from runtime import Card
from runtime.model_file import ModelFile
from runtime.watch.input_range import bounds

BOUND_MACROS = ("LOWEST", "HIGHEST", "CALMEST", "WILDEST")  # In the order of `Bounds`.
ENTRY = """
void powerrt_predict(const float *samples, float *probabilities) {{
    powerrt_graph((const float (*)[{window}])samples, (float (*)[{classes}])probabilities);
}}
"""


def c_sources(file: ModelFile) -> tuple[dict[Path, bytes], str]:
    """Return the source and the header that go beside `file`, and a line on their footprint."""
    from emx_onnx_cgen.compiler import Compiler, CompilerOptions

    model, card, path = onnx.load_from_string(file.content), file.card, file.path
    model.ClearField("metadata_props")  # They hold the user's text, which would land in a C comment.
    model.ClearField("doc_string")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    options = CompilerOptions(model_name="powerrt_graph", large_temp_threshold_bytes=0, large_weight_threshold=0)
    try:
        source = Compiler(options).compile(model)
    except Exception as error:
        raise UserError(f"emx-onnx-cgen cannot turn {card.model} into C ({error}); try edge or cnn") from None
    source, ram = share_temporaries(tables_to_flash(source), model.graph)
    source += ENTRY.format(window=card.window, classes=len(card.classes))
    stem = path.stem.removesuffix(".c")
    files = {path.with_name(f"{stem}.c"): source.encode(), path.with_name(f"{stem}.h"): header(card).encode()}
    return files, (
        f"flash: {constant_bytes(source) / 1e3:.1f} kB of constants, plus code; "
        f"RAM: {ram / 1e3:.1f} kB of scratch, plus your window's {4 * card.window / 1e3:.1f} kB"
    )


def header(card: Card) -> str:
    """Return the C header, which declares `powerrt_predict` and gives the card's settings as macros."""
    assert card.alarm
    limits = bounds(card.training_range)
    macros = {
        "DESCRIPTION": _string(card.describe()),
        "SIMULATED": int(card.trained_on.simulated),
        "WINDOW": card.window,
        "RATE_HZ": f"{card.rate_hz:e}f",
        "IN_WATTS": int(card.unit == "W"),
        "CLASSES": len(card.classes),
        "LABELS": f"{{{', '.join(map(_string, card.classes))}}}",
        "HOSTILE": f"{{{', '.join(str(int(name in card.hostile)) for name in card.classes)}}}",
        **{name: f"{limit:e}f" for name, limit in zip(BOUND_MACROS, limits, strict=True)},
        **{f"ALARM_{name.upper()}": f"{getattr(card.alarm, name):e}f" for name in ("threshold", "clip", "allowance")},
    }
    definitions = "".join(f"#define POWERRT_{name} {value}\n" for name, value in macros.items())
    return f"""/* Written by powerrt. The source beside this needs only a C99 compiler and libm, and uses no heap. */
#ifndef POWERRT_MODEL_H
#define POWERRT_MODEL_H

{definitions}
#ifdef __cplusplus
extern "C"
#endif
/* POWERRT_WINDOW finite raw samples in, POWERRT_CLASSES probabilities out. It is not reentrant. */
void powerrt_predict(const float *samples, float *probabilities);

#endif
"""


def _string(text: str) -> str:
    """Write any text as a C literal that cannot end early."""
    escaped = (chr(b) if chr(b) in " ,._-" or bytes([b]).isalnum() else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(escaped)}"'
