"""Numbering the resources that a kernel picks among at run time, by an index or by a condition."""

from hostrt.compiler.lowering.resources import Resources, Usage, unbindable
from hostrt.registry.kernel import STORAGE
from hostrt.spirv.builder import Code
from hostrt.spirv.codes import DERIVED_POINTERS, Op
from hostrt.spirv.module import Instruction, Module

# Where an instruction can take a whole buffer as a value, which is then replaced by that buffer's number.
BUFFER_VALUES: dict[int, slice] = {
    Op.PHI: slice(2, None, 2),
    Op.SELECT: slice(3, None),
    Op.STORE: slice(1, 2),
    Op.COMPOSITE_CONSTRUCT: slice(2, None),
}
_CHOICES = (Op.PHI, Op.SELECT, Op.LOAD, Op.COMPOSITE_EXTRACT)


def number_picks(module: Module, resources: Resources) -> dict[Usage, list[Usage]]:
    """Have each pick store a place in its group, which will get consecutive bindings. Gives each resource's group."""
    owners = {variable: usage for usage in resources.usages if usage.kind == STORAGE for variable in usage.variables}
    choices = _find_choices(module, resources, owners)
    groups, slots, types = _groups(resources.picks), set(resources.slots.values()), module.value_types()
    places = {each: at for first, group in groups.items() if first is group[0] for at, each in enumerate(group)}
    numbers, stores = (
        {pick: module.new_id() for pick in resources.picks},
        {pick.store: pick for pick in resources.picks},
    )
    kinds = {each.words[0] for each in choices}

    def number(value: int) -> int:
        if types.get(value) not in kinds:
            return value
        usage = owners.get(value)  # it may be undefined
        return numbers[usage] if usage in numbers else module.number(places.get(usage, 0) if usage else 0)

    code, old, after_phis = Code(module), module.code, list[Instruction]()
    module.code = []
    for each in old:
        if each.op != Op.PHI:
            module.code += after_phis
            after_phis.clear()
        if each in stores:
            pick, index = stores[each], each.words[1]
            start = 0 if pick.members[0] in slots else places[pick.members[0]]
            code.do(Op.I_ADD, code.uint, numbers[pick], code.as_word(index, types[index]), code.number(start))
            each.words[1] = numbers[pick]
        elif each.op in BUFFER_VALUES:
            each.words[BUFFER_VALUES[each.op]] = [*map(number, each.words[BUFFER_VALUES[each.op]])]
        if each in choices:
            pick, (kind, result, *_) = choices[each], each.words
            assert pick.store
            pick.store.words[1], each.words[:2] = numbers[pick], (code.uint, numbers[pick])
            module.definitions[result] = Instruction(Op.COPY_OBJECT, [kind, result, pick.variables[0]], each.line)
            after_phis += pick.store, module.definitions[result]
        module.code.append(each)
    module.declarations.insert(0, module.declarations.pop(module.declarations.index(module.definitions[code.uint])))
    for holder in module.find(Op.TYPE_ARRAY, Op.TYPE_STRUCT, Op.TYPE_POINTER):
        first = 1 + (holder.op == Op.TYPE_POINTER)
        holder.words[first:] = [code.uint if each in kinds else each for each in holder.words[first:]]
    return groups


def _find_choices(module: Module, resources: Resources, owners: dict[int, Usage]) -> dict[Instruction, Usage]:
    """What gives one of several whole buffers, each with a new pick. `owners` gains all that is a whole buffer."""
    variables, choices = {module.definitions[each].words[0]: each for each in owners}, dict[Instruction, Usage]()
    for each in module.code:
        op, words = each.op, each.words
        if op in DERIVED_POINTERS and not words[3:] and words[2] in owners:
            owners[words[1]] = owners[words[2]]
        elif op in _CHOICES and (like := variables.get(words[0])):
            choices[each] = owners[words[1]] = resources.add_pick(owners[like], like, [], 0)
    for choice, pick in choices.items():
        origins = sorted(each for each in resources.flow.origins(choice.words[1]) if isinstance(each, int))
        defined = [each for each in origins if each in module.definitions]
        pick.members = [owners[each] for each in defined if owners.get(each, pick) is not pick]
        if not defined or len(pick.members) < len(defined):
            raise unbindable(pick.path, "it is passed on in a way that cannot be followed; pass an index instead")
    return choices


def _groups(picks: list[Usage]) -> dict[Usage, list[Usage]]:
    """Picks that have a resource in common have all in one group. An array's items stay together, and in order."""
    groups: dict[Usage, list[Usage]] = {}
    for pick in picks:
        pick.members = _resources_of(pick)
        parts = {(part := groups.get(each, [each]))[0]: part for each in pick.members}
        group = [each for part in parts.values() for each in part]
        groups |= dict.fromkeys(group, group)
        if len(group) > 1 and (open_list := next((each for each in group if each.is_open), None)):
            raise unbindable(open_list.path, "a condition picks between it and another buffer, so it needs a length")
    return groups


def _resources_of(pick: Usage) -> list[Usage]:
    """Its members, and those of any that are picks themselves."""
    reached, seen = [pick], {pick}
    for each in reached:
        reached += (new := dict.fromkeys(member for member in each.members if member not in seen))
        seen.update(new)
    return [each for each in reached if each.store is None]
