"""Prints as C99 what the native engine's kernels have written in LLVM IR, for a processor with one lane.

So each operator is written once, for both. Only the forms that those kernels use are known here.
"""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from llvmlite import ir

from export.c.memory import Address, literal
from runtime.engines.native.codegen.memory import Buffer

Terms = Counter[str]  # An index is a sum of variables times factors. The constant has the name "".
# It gives the array that holds a buffer, and the buffer's offset in bytes.
Locate = Callable[[Buffer], tuple[str, int]]

FORMS = {
    **{name: f"({{}} {sign} {{}})" for name, sign in {"fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/"}.items()},
    # Signed integers may not overflow in C.
    **{name: f"(int32_t)((uint32_t){{}} {sign} {{}})" for name, sign in {"add": "+", "sub": "-", "shl": "<<"}.items()},
    "ashr": "({} >> {})",
    "fneg": "(- {})",
    "select": "({} ? {} : {})",
    "sitofp": "(float){}",
    "uitofp": "(float){}",
    "trunc": "{}",  # The store that follows narrows it.
}
RELATIONS = {"olt": "<", "ole": "<=", "ogt": ">", "oge": ">=", "oeq": "=="}
NEUTRAL = {"fadd": 0, "fsub": 0, "fmul": 1, "fdiv": 1}  # Only the sign of a zero changes if these are left out.
LIBM = {"llvm.fabs.v1f32": "fabsf", "llvm.sqrt.v1f32": "sqrtf"}
MAX_EXPRESSION = 90  # In characters. A longer one gets a name.


def print_body(function: ir.Function, locate: Locate) -> str:
    """Return the statements of `function`."""
    return "\n".join(_Printer(function, locate).lines())


class _Printer:
    def __init__(self, function: ir.Function, locate: Locate) -> None:
        self._function, self._locate = function, locate
        self._texts: dict[int, str] = {}  # By the id of an instruction, since LLVM's values compare by their text.
        self._loops: dict[int, tuple[str, int]] = {}  # Each body's counter and number of turns.
        self._counters: set[int] = set()
        instructions = [each for block in function.blocks for each in block.instructions]
        for each in instructions:
            if isinstance(each, ir.ConditionalBranch):
                (counter, turns), body = each.operands[0].operands, each.operands[2]
                self._texts[id(counter.operands[0])] = name = f"i{len(self._loops)}"
                self._loops[id(body)] = name, turns.constant
                self._counters.add(id(counter.operands[0]))
        self._uses = Counter[int]()
        for each in filter(self._has_effect, instructions):
            self._count_uses(each)

    def lines(self) -> Iterator[str]:
        block, depth = self._function.blocks[0], 1
        while block:
            for instruction in block.instructions:
                yield from ("    " * depth + line for line in self._statements(instruction))
            if isinstance(last := block.terminator, ir.ConditionalBranch):
                block, depth = last.operands[1], depth - 1
                yield "    " * depth + "}"
            elif (block := last and last.operands[0]) and id(block) in self._loops:
                name, turns = self._loops[id(block)]
                yield "    " * depth + f"for (int32_t {name} = 0; {name} < {turns}; {name}++) {{"
                depth += 1

    def _has_effect(self, instruction: ir.Instruction) -> bool:
        if isinstance(instruction, ir.StoreInstr):
            return id(instruction.operands[1]) not in self._counters
        return isinstance(instruction, ir.CallInstr) and instruction.type == ir.VoidType()

    def _count_uses(self, root: ir.Instruction) -> None:
        pending = [root]
        while pending:
            for operand in map(_plain, pending.pop().operands):
                self._uses[id(operand)] += 1
                if self._uses[id(operand)] == 1 and isinstance(operand, ir.Instruction):
                    pending.append(operand)

    def _statements(self, instruction: ir.Instruction) -> Iterator[str]:
        key, name = id(instruction), f"v{len(self._texts)}"
        if self._has_effect(instruction):
            yield f"{self._expression(instruction)};"
        elif not self._uses[key] or key in self._counters or isinstance(instruction, ir.GEPInstr):
            return
        elif isinstance(instruction, ir.AllocaInstr):
            self._texts[key] = name
            yield f"{_type(instruction.allocated_type)} {name};"
        elif instruction.type != ir.IntType(64) or instruction.opname == "sext":  # Other indices are worked out below.
            self._texts[key] = text = self._expression(instruction)
            # A value is read from memory at once, as that may be overwritten before it is used.
            if self._uses[key] > 1 or isinstance(instruction, ir.LoadInstr) or len(text) > MAX_EXPRESSION:
                self._texts[key] = name
                yield f"const {_type(instruction.type)} {name} = {text};"

    def _expression(self, instruction: ir.Instruction) -> str:
        name, operands = instruction.opname, instruction.operands
        if name == "load":
            place, dtype = self._place(operands[0])
            return f"word_at(&{place})" if _scalar(instruction.type) == ir.IntType(32) and dtype.itemsize < 4 else place
        if name == "store":
            return f"{self._place(operands[1])[0]} = {self._text(operands[0])}"
        if name == "call":
            callee = LIBM.get(operands[0].name, operands[0].name)
            return f"{callee}({', '.join(map(self._text, operands[1:]))})"
        texts, first = list(map(self._text, operands)), _plain(operands[0])
        if name == "bitcast":
            return f"{'as_float' if _scalar(instruction.type) == ir.FloatType() else 'as_bits'}({texts[0]})"
        if name == "fcmp":
            return f"({texts[0]} {RELATIONS[instruction.op]} {texts[1]})"
        is_scaled_product = name == getattr(first, "opname", "") == "fmul" and texts[0].endswith(")")
        if is_scaled_product and isinstance(_plain(operands[1]), ir.Constant):
            # Two gains in a row become one, which the compiler can work out before the loop.
            return f"({self._text(first.operands[0])} * ({self._text(first.operands[1])} * {texts[1]}))"
        return texts[0] if name == "sext" else FORMS[name].format(*texts)

    def _text(self, value: ir.Value) -> str:
        if isinstance(value := _plain(value), ir.Constant):
            return literal(_number(value))
        return f"&{self._place(value)[0]}" if isinstance(value, ir.GEPInstr) else self._texts[id(value)]

    def _place(self, pointer: ir.Value) -> tuple[str, np.dtype]:
        """Return the variable or the element at `pointer`, and its type."""
        if isinstance(pointer, ir.AllocaInstr):
            return self._texts[id(pointer)], np.dtype(np.float32)
        start, offset = pointer.operands
        assert isinstance(start, Address)
        (array, first), dtype = self._locate(start.buffer), start.buffer.array.dtype
        terms = self._terms(offset)
        terms[""] += first
        steps = ((name, factor // dtype.itemsize) for name, factor in terms.items() if factor)
        index = " + ".join(
            f"{factor} * {name}" if name and factor != 1 else name or str(factor) for name, factor in steps
        )
        return f"{array}[{index or 0}]", dtype

    def _terms(self, index: ir.Value) -> Terms:
        if isinstance(index, ir.Constant):
            return Counter({"": index.constant})
        if index.opname == "mul":
            return Counter(
                {name: factor * index.operands[1].constant for name, factor in self._terms(index.operands[0]).items()}
            )
        if index.opname == "add":
            terms = self._terms(index.operands[0])
            terms.update(self._terms(index.operands[1]))
            return terms
        return Counter({self._texts[id(index.operands[0] if index.opname == "load" else index)]: 1})


def _plain(value: ir.Value) -> ir.Value:
    """Look through the instructions that do nothing to a vector of one lane."""
    if not isinstance(value, ir.Instruction):
        return value
    name, operands = value.opname, value.operands
    if name == "insertelement":
        return _plain(operands[1])
    if name == "shufflevector":
        return _plain(operands[int(_number(operands[2]))])
    if name == "select" and isinstance(operands[0], ir.Constant):
        return _plain(operands[1 if _number(operands[0]) else 2])
    if name in NEUTRAL and isinstance(second := _plain(operands[1]), ir.Constant) and _number(second) == NEUTRAL[name]:
        return _plain(operands[0])
    return value


def _number(constant: ir.Constant) -> float:
    value = constant.constant
    if isinstance(value, list | tuple):
        return _number(value[0])
    return float(value or 0) if _scalar(constant.type) == ir.FloatType() else int(value or 0)


def _scalar(kind: ir.Type) -> ir.Type:
    return getattr(kind, "element", kind)


def _type(kind: ir.Type) -> str:
    return "float" if _scalar(kind) == ir.FloatType() else "int32_t"
