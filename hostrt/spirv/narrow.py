"""Recognising accesses to elements narrower than a word, which reach memory as whole words.

The `storage` module finds such an element's word with a bit-field extraction, because the
optimizer leaves that alone even for a constant index. The compiler turns it into the plain shift
that it stands for and gives the shift a debug name, so the mark costs a driver nothing.
"""

from hostrt.spirv.codes import Op
from hostrt.spirv.module import Instruction, Module, decode_string, encode_string

_MARK = "hostrt_word_of_element"
# The offset and width of the bit field, for 16-bit and 8-bit elements.
_FIELDS = ([1, 31], [2, 30])


def mark_narrow_accesses(module: Module) -> None:
    """Replace each extraction of a word's index by a named shift."""
    marked = set()
    for each in module.code:
        if each.op == Op.BIT_FIELD_U_EXTRACT and [module.constant(word) for word in each.words[3:]] in _FIELDS:
            each.op, each.words = Op.SHIFT_RIGHT_LOGICAL, each.words[:4]
            marked.add(each.words[1])
    module.drop(Op.NAME, where=lambda words: words[0] in marked)
    module.debug += [Instruction(Op.NAME, [word, *encode_string(_MARK)]) for word in sorted(marked)]


def narrow_elements(module: Module) -> dict[int, tuple[int, int]]:
    """For each marked word index, the element index that it came from, and the shift between them."""
    names = (each.words for each in module.find(Op.NAME))
    shifts = [module.definitions[words[0]].words for words in names if decode_string(words[1:]) == _MARK]
    return {word: (element, module.constant(shift) or 0) for _, word, element, shift in shifts}
