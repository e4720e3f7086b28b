"""Fits generated C into a microcontroller. The generator puts every temporary and every tree table on the stack."""

import math
import re
from collections import defaultdict

import onnx

SIZES = {"float": 4, "double": 8, "bool": 1, "_Bool": 1} | {
    f"{sign}int{bits}_t": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}
CONSTANT = re.compile(r"^ *(?:static )?const (?:EMX_UNUSED )?(\w+) \w+((?:\[\d+\])+) = \{", re.MULTILINE)
LOCAL_TABLE = re.compile(r"^ +const (\w+) (\w+\[\d+\]) = \{([^}]*)\};", re.MULTILINE)
TEMPORARY = re.compile(r"^ +(\w+) (tmp\d+_\w+)((?:\[\d+\])+);\n", re.MULTILINE)
CALL = re.compile(r"^ +node\d+_(\w+)\((.*)\);\n", re.MULTILINE)


def tables_to_flash(source: str) -> str:
    """Make the tables inside functions static, and the integer ones as narrow as their values allow."""

    def rewrite(match: re.Match[str]) -> str:
        kind, name, values = match.groups()
        if kind.startswith("int"):
            values = values.replace("LL", "")
            largest = max(abs(int(value)) for value in re.findall(r"-?\d+", values))
            kind = next(f"int{bits}_t" for bits in (8, 16, 32, 64) if largest < 2 ** (bits - 1))
        return f"    static const {kind} {name} = {{{values}}};"

    return LOCAL_TABLE.sub(rewrite, source)


def constant_bytes(source: str) -> int:
    """Return the size of all constant arrays in `source`."""
    return sum(SIZES[kind] * math.prod(_shape(shape)) for kind, shape in CONSTANT.findall(source))


def share_temporaries(source: str, graph: onnx.GraphProto) -> tuple[str, int]:
    """Let temporaries that are never alive together share memory, and views take none. Also return the bytes used."""
    head, signature, body = re.split(r"(^void powerrt_graph\(.*\{\n)", source, flags=re.MULTILINE)
    tensors = {name: (kind, _shape(shape)) for kind, name, shape in TEMPORARY.findall(body)}
    tensors["samples"] = ("float", [1, graph.input[0].type.tensor_type.shape.dim[1].dim_value])
    slices = _slice_starts(graph)
    home = {name: (name, 0) for name in tensors}  # The tensor that owns each one's memory, and the offset in it.
    alive: dict[str, tuple[int, int]] = {}
    calls = []
    for step, call in enumerate(CALL.finditer(body)):
        arguments = [name for name in call[2].split(", ") if name in tensors]
        if call[1] in ("reshape", "slice") and len(arguments) == 2:
            viewed, view = arguments
            axis, start = slices.get(view.partition("_")[2], (0, 0))
            shape = tensors[viewed][1]
            if math.prod(shape[:axis]) == 1:
                home[view] = home[viewed][0], home[viewed][1] + start * math.prod(shape[axis + 1 :])
                continue
        calls.append(call[0])
        for name in arguments:
            owner = home[name][0]
            alive[owner] = alive.get(owner, (step, step))[0], step
    alive.pop("samples", None)
    places, pools = _place({name: (tensors[name][0], math.prod(tensors[name][1]), *alive[name]) for name in alive})

    lines = [f"    static {kind} pool_{kind}[{size}];\n" for kind, size in pools.items()]
    for name in dict.fromkeys(re.findall(r"tmp\d+_\w+", "".join(calls))):
        (kind, shape), (owner, offset) = tensors[name], home[name]
        base = "(const float *)samples" if owner == "samples" else f"pool_{kind}"
        address = f"{base} + {places.get(owner, 0) + offset}"
        lines.append(f"    {kind} (*const {name}){''.join(f'[{size}]' for size in shape[1:])} = (void *)({address});\n")
    return head + signature + "".join(lines + calls) + "}\n", sum(SIZES[kind] * size for kind, size in pools.items())


def _place(tensors: dict[str, tuple[str, int, int, int]]) -> tuple[dict[str, int], dict[str, int]]:
    """Place the largest first, each at the lowest free offset. A pool holds one type, to keep C's aliasing rules."""
    places: dict[str, int] = {}
    pools: dict[str, int] = defaultdict(int)
    for name, (kind, size, first, last) in sorted(tensors.items(), key=lambda item: -item[1][1]):
        place = 0
        for other in sorted(places, key=places.__getitem__):
            other_kind, other_size, other_first, other_last = tensors[other]
            if other_kind == kind and other_first <= last and first <= other_last and places[other] < place + size:
                place = max(place, places[other] + other_size)
        places[name], pools[kind] = place, max(pools[kind], place + size)
    return places, pools


def _slice_starts(graph: onnx.GraphProto) -> dict[str, tuple[int, int]]:
    """Return the axis and the start of each Slice, by its output's name. Ours have one axis and no step."""
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    slices = (node for node in graph.node if node.op_type == "Slice")
    return {node.output[0]: (constants[node.input[3]].item(), constants[node.input[1]].item()) for node in slices}


def _shape(brackets: str) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", brackets)]
