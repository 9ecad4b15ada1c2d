"""Finding attributes of hostrt's that would have no effect: misspelt, not imported, or where nothing reads them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from hostrt.compiler.problem import locate, without_comments
from hostrt.errors import CompileError

Json = dict[str, Any]

_OF_ENTRY_POINTS = "kernel_name domain variant dtype status requires priority layout tune_family grid work constants"
_PLACES = dict.fromkeys(_OF_ENTRY_POINTS.split(), "a compute entry point") | {
    "buffer": "an argument that is a buffer, a pointer or a slot",
    "shape": "an argument that is a buffer, a texture, a pointer or a slot",
    "overwrites": "an argument that is a writable buffer or texture, a pointer or a slot",
    "bounds": "an argument that is a number, or a vector, matrix or array of them",
    "tune": "a specialization constant",
}
# A slip in one of Slang's own two changes what a kernel computes, as one in ours does.
_SPELLINGS = {name.replace("_", "").lower(): name for name in (*_PLACES, "numthreads", "SpecializationConstant")}
_LIKENESS = 0.75  # that of "gird" and "grid"
_UNKNOWN = re.compile(
    r"^(.*:\d+):\d+: warning\[E31000\].*\n(?:.*\n)*?.*?(\^*) unknown attribute '(\w+)'$", re.MULTILINE
)
_TOKEN = re.compile(rf"[;{{}}]|[\[,]\s*({'|'.join(_PLACES)})(?=\s*[(\],])")
_STRING_OR_DIRECTIVE = re.compile(r'"(?:\\.|[^"\\\n])*"|(?<![^\r\n])[ \t]*#(?:\\\r?\n|[^\r\n])*')
_PROBE = "hostrt_misplaced_"


def check_spelling(diagnostics: str) -> None:
    """Slang only warns of an attribute that it does not know. Those of other tools are left at that."""
    faults = []
    for place, carets, name in _UNKNOWN.findall(diagnostics):
        own = re.sub(r"^(hostrt|attributes)_|attribute$", "", name.lower())
        is_of_another_scope = 0 < len(carets) < len(own.strip("_")) and name[-len(carets) - 1] == "_"
        near = get_close_matches(own.replace("_", ""), _SPELLINGS, 1, _LIKENESS)
        if name in _PLACES:
            faults.append(f"{place}: error: the attribute {name!r} needs `import attributes;` in this file")
        elif near and not is_of_another_scope:
            faults.append(f"{place}: error: unknown attribute {name!r}. Did you mean {_SPELLINGS[near[0]]!r}?")
    _raise(faults)


def check_places(texts: Mapping[Path, str], reflection: Json, diagnose: Callable[[dict[Path, str]], str]) -> None:
    """`diagnose` gives Slang's diagnostics for changed texts.

    Reflection leaves out all but arguments and entry points, so the others are found in the text. Those are renamed,
    and Slang then warns of the ones that no `#if` skips.
    """
    entries = {each["name"]: each for each in reflection.get("entryPoints", ())}
    marks = [*_marks(reflection.get("parameters", ()), True)]
    marks += [mark for each in entries.values() for mark in _marks(each.get("parameters", ()), True)]
    # A struct may serve both as arguments and as a buffer's elements.
    ignored = {mark[:2] for mark in marks if not mark[2]} - {mark[:2] for mark in marks if mark[2]}
    probes = {}
    for path, text in texts.items():
        for start in reversed([*_suspects(text, entries, ignored)]):
            probes[path] = text = text[:start] + _PROBE + text[start:]
    diagnostics = ""
    with suppress(CompileError):  # what looked like an attribute was a name in an expression
        diagnostics = diagnose(probes) if probes else ""
    found = [(place, name[len(_PROBE) :]) for place, _, name in _UNKNOWN.findall(diagnostics) if _PROBE in name]
    if not found:  # a macro wrote them
        found = [(locate(texts, "", variable), name) for name, variable in sorted(ignored)]
    others = (text for path, text in texts.items() if path.name != "attributes.slang")
    of_the_author = set(re.findall(r"\bstruct\s+(\w+)Attribute\b", "\n".join(others)))
    faults = (
        f"{place}: error: the attribute {name!r} has no effect here; it belongs on {_PLACES[name]}"
        + ", after `import attributes;`" * (name == "domain")  # which Slang also has, for tessellation
        for place, name in found
        if name in _PLACES.keys() - of_the_author
    )
    _raise(list(faults))


def _raise(faults: list[str]) -> None:
    if faults:
        raise CompileError("\n".join(dict.fromkeys(faults)))


def _marks(variables: list[Json], are_arguments: bool) -> Iterator[tuple[str, str, bool]]:
    """Each attribute of ours on these variables and their members: its name, the variable's, and whether it fits."""
    for variable in variables:
        kind, role = variable["type"], variable.get("binding", {}).get("kind")
        is_argument = are_arguments and "semanticName" not in variable and role != "varyingInput"
        while kind["kind"] == "array":
            kind = kind["elementType"]
        for name in (each["name"] for each in variable.get("userAttribs", ()) if each["name"] in _PLACES):
            yield name, variable.get("name", ""), is_argument and _fits(name, kind, role == "specializationConstant")
        yield from _marks(kind.get("fields") or kind.get("elementType", {}).get("fields", []), are_arguments)
        yield from _marks(kind.get("resultType", {}).get("fields", []), False)


def _fits(name: str, kind: Json, is_constant: bool) -> bool:
    what = kind["kind"]
    if is_constant or name == "tune":
        return is_constant and name in ("tune", "bounds")
    if what in ("scalar", "vector", "matrix"):
        return name == "bounds" or "int" in kind.get("elementType", kind).get("scalarType", "int")
    if what == "resource" and name != "bounds":
        return "access" in kind if name == "overwrites" else name == "shape" or "Buffer" in kind["baseShape"]
    if what in ("resource", "pointer"):
        return name != "bounds"
    return what not in ("struct", "samplerState", "constantBuffer", "parameterBlock")


def _suspects(text: str, entries: Mapping[str, Json], ignored: set[tuple[str, str]]) -> Iterator[int]:
    """Where the names of attributes start that seem to have no effect."""
    code = _STRING_OR_DIRECTIVE.sub(lambda match: " " * len(match[0]), without_comments(text))
    start, in_function = 0, [False]
    for token in _TOKEN.finditer(code):
        before = code[start : token.start() + 1]
        if token[1] and before.count("[") > before.count("]"):
            whole = before + re.split(r"[;{}]", code[token.start() + 1 :], maxsplit=1)[0]
            if in_function[-1] or _is_ignored(token[1], before, whole, entries, ignored):
                yield token.start(1)
        elif not token[1]:
            if token[0] == "{":
                is_type = re.search(r"\b(struct|class|cbuffer|tbuffer|namespace|extension|interface)\b", before)
                in_function.append(in_function[-1] or not (is_type or _has_macro(before)))
            elif token[0] == "}" and len(in_function) > 1:
                in_function.pop()
            start = token.end()


def _is_ignored(name: str, before: str, whole: str, entries: Mapping[str, Json], ignored: set[tuple[str, str]]) -> bool:
    """`whole` is a declaration outside functions, and `before` its part before the attribute."""
    bare = re.sub(r"\[[^\[\]]*\]", " ", whole)
    function = re.search(r"(\w+)\s*(?:<[^()]*>\s*)?\(", bare)
    entry = entries.get(function[1]) if function else None
    is_kernel = bool(entry or re.search(r"(?i)\b(shader|numthreads)\s*\(", whole) or _has_macro(whole))
    if name in _OF_ENTRY_POINTS.split():
        if entry and entry.get("stage") != "compute":
            return name != "domain"
        return not is_kernel or bool(entry and name not in (each["name"] for each in entry.get("userAttribs", ())))
    if before.count("(") > before.count(")") and not is_kernel:
        return True
    is_static = re.search(r"\b(static|groupshared)\b", bare.partition("(")[0])
    is_specialized = re.search("SpecializationConstant|constant_id|specialization_constant", whole)
    if is_static and not is_kernel and not is_specialized:
        return True
    declared = re.sub(r"\[[^\[\]]*\]|<[^<>]*>", " ", whole[len(before) :].partition("]")[2]).partition(",")[0]
    return any((name, word) in ignored for word in re.findall(r"\w+", declared))


def _has_macro(declaration: str) -> bool:
    """Whether it starts with what may be a macro, which could hide anything."""
    return bool(re.match(r"(?:\s|\[[^\[\]]*\]+|\[)*[A-Z][A-Z0-9_]{2,}\b", declaration))
