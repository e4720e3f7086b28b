"""Links LLVM's ELF object into a flat image that runs from any page.

LLVM's own loader could do this on every start, but importing it takes 45 MB, which is nearly all that the rest needs.
"""

import struct
from collections import namedtuple

from runtime.engines.native.errors import support

Section = namedtuple("Section", "name type flags address offset size link info alignment entry_size")
Symbol = namedtuple("Symbol", "name info other section value size")
SECTION, SYMBOL, RELOCATION = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")
HEADER = struct.Struct("<40xQ12xH")  # It gives the place and the number of the section headers.
SYMBOL_TABLE, RELOCATIONS, ALLOCATED, GLOBAL_FUNCTION = 2, 4, 0x2, 0x12

X86_RELATIVE = (2, 4)  # PC32 and PLT32.
ARM_PAGE = 275  # ADR_PREL_PG_HI21.
ARM_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # ADD_ABS_LO12_NC, and LDST*_ABS_LO12_NC by size.


def link(elf: bytes) -> tuple[bytes, int]:
    """Return the image, and the offset in it of the object's one global function."""
    start, count = HEADER.unpack_from(elf)
    sections = [Section(*SECTION.unpack_from(elf, start + number * SECTION.size)) for number in range(count)]
    contents = [elf[each.offset : each.offset + each.size] for each in sections]
    image, offsets = bytearray(), {}
    for number, section in enumerate(sections):
        if section.flags & ALLOCATED:
            image += bytes(-len(image) % max(section.alignment, 1))
            offsets[number] = len(image)
            image += contents[number]
    (table,) = (content for section, content in zip(sections, contents, strict=True) if section.type == SYMBOL_TABLE)
    symbols = [Symbol(*fields) for fields in SYMBOL.iter_unpack(table)]

    def locate(symbol: Symbol) -> int:
        support(symbol.section in offsets, "code that calls a library")
        return offsets[symbol.section] + symbol.value

    for section, content in zip(sections, contents, strict=True):
        if section.type == RELOCATIONS:
            for offset, kind, symbol, addend in RELOCATION.iter_unpack(content):
                place = offsets[section.info] + offset
                (word,) = struct.unpack_from("<I", image, place)
                struct.pack_into("<I", image, place, word | _field(kind, place, locate(symbols[symbol]) + addend))
    (entry,) = (symbol for symbol in symbols if symbol.info == GLOBAL_FUNCTION)
    return bytes(image), locate(entry)


def _field(kind: int, place: int, target: int) -> int:
    """Return the bits that make the instruction at `place` refer to `target`."""
    if kind in X86_RELATIVE:
        return (target - place) & 0xFFFFFFFF
    if kind == ARM_PAGE:
        pages = (target >> 12) - (place >> 12)
        return (pages & 0x3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    support(kind in ARM_SHIFTS, "this processor's relocations")
    return (target & 0xFFF) >> ARM_SHIFTS[kind] << 10
