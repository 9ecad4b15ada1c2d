"""Asking a driver for guarantees that Vulkan gives only to a module with the right execution modes."""

from collections.abc import Collection
from itertools import product

from hostrt.khronos import CAPABILITY_NUMBERS
from hostrt.spirv.codes import Op
from hostrt.spirv.module import Instruction, Module, preamble_bytes

_PRESERVE, _TO_NEAREST = "SignedZeroInfNanPreserve", "RoundingModeRTE"
_MODES = {
    _PRESERVE: 4461,
    _TO_NEAREST: 4462,
    "SPV_KHR_subgroup_uniform_control_flow": 4421,
    "SPV_KHR_maximal_reconvergence": 6023,
}
# A module with the second of these capabilities has made its own choice, which may not be combined with the first.
_OWN_CHOICES = {_PRESERVE: "FloatControls2", _TO_NEAREST: "RoundingModeRTZ"}


def with_modes(spirv: bytes, offered: Collection[str], reconvergence: str = "") -> bytes:
    """With NaN, infinities and signed zeros kept and rounding to nearest, as far as a device's capabilities go.

    `reconvergence` is the SPIR-V extension whose mode it also gets.
    """
    end = preamble_bytes(spirv)
    module = Module(spirv[:end])  # reading the rest would take longer than a cached pipeline does
    declared = {each.words[0] for each in module.find(Op.CAPABILITY)}

    def add(extension: str, *mode: int) -> None:
        module.add_extension(extension)
        words = [module.entry_point.words[1], *mode]
        module.drop(Op.EXECUTION_MODE, where=words.__eq__)
        module.preamble.append(Instruction(Op.EXECUTION_MODE, words))

    for (name, own), width in product(_OWN_CHOICES.items(), (16, 32, 64)):
        if f"shader{name}Float{width}" in offered and CAPABILITY_NUMBERS[own] not in declared:
            module.change_capabilities(added=[name])
            add("SPV_KHR_float_controls", _MODES[name], width)
    if reconvergence:
        add(reconvergence, _MODES[reconvergence])
    return bytes(module) + spirv[end:]
