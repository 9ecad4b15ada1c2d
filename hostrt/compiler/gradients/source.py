"""The text of a differentiable kernel: the gradients that Slang would lose, and changes for the backward kernel.

Reflection has no calls and no places, so both go by the text. Every line keeps its number.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from hostrt.compiler.problem import KernelError, place_at, without_comments
from hostrt.errors import CompileError

_TYPE = r"\b(?:RW)?DiffBuffer\s*<[^;(){}]*>"
_ATTRIBUTES = r"(?:\[(?:[^\[\]]|\[[^\[\]]*\])*\]\s*)*"
_GLOBAL = re.compile(rf"\s*({_ATTRIBUTES})(public\s+)?(?:uniform\s+)?({_TYPE})\s*([^;]*);")
_STRING_OR_DIRECTIVE = re.compile(r'"(?:\\.|[^"\\\n])*"|(?<![^\r\n])[ \t]*#(?:\\\r?\n|[^\r\n])*')
# Slang crashes on the derivative of a function that has these, and only warns of names that it does not know.
_OF_ENTRY_POINTS = re.compile(r"([\[,]\s*)(shader|numthreads)(?=\s*\()", re.IGNORECASE)
_INDEX = r"\s*\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
_DETACHED = re.compile(r"(\bno_diff\b[\s(]*|\bdetach\s*\(\s*)[\w.:]*$")
_DERIVED = re.compile(r"\b[fb]wd_diff\s*\(\s*[\w.:]*$")
_STRUCT = r"\b(?:struct|extension)\s+(\w+)"
_FLOATS = r"(?:float|half|double)(?:\d+_t)?(?:\d(?:x\d)?)?"
# A call of a constructor, or a list of initial values, with more in it than literals.
_MADE = r"\b(\w+)(?:\s*\(|\s+\w+\s*(?:\[[^\]]*\]\s*)*=\s*\{)(?=[^;]*?\b[A-Za-z_])"
_OWN_DERIVATIVE = "has a derivative of its own; read the element outside it"
# Slang's casts and those of hostrt's modules. The first give a float's bits, and the second make a float of bits.
_EITHER_WAY = r"bit_cast|reinterpret"
_TO_BITS = rf"asu?int\d*|f32tof16_?|\w*BitsToU?[iI]nt\d*|pack(?:Half|Double|Float|_b?f16)\w*|{_EITHER_WAY}"
_FROM_BITS = rf"as(?:float|double)\d*|f16tof32|\w*BitsTo(?:Float|Double|Half)\d*|unpack(?:Half|_b?f16)\w*|{_EITHER_WAY}"
_DETACHED_ARGUMENT = re.compile(r"\s*(?:<[^()]*>\s*)?\(\s*(?:no_diff|detach)\b")


class _Function(NamedTuple):
    name: str
    path: Path
    start: int
    header: str
    body: str  # which starts at `start`
    owner: str = ""  # the struct of a method


class Source:
    """`texts` are the user's files."""

    def __init__(self, texts: Mapping[Path, str]) -> None:
        self._texts = texts
        self._codes = {path: _STRING_OR_DIRECTIVE.sub(_blank, without_comments(text)) for path, text in texts.items()}
        self._macros = re.findall(
            r"#[ \t]*define\s+(\w+)((?:\\\r?\n|[^\r\n])*)", without_comments("\n".join(texts.values()))
        )
        self._functions: list[_Function] = []
        self._globals: list[tuple[Path, re.Match[str]]] = []
        self._structs: dict[str, tuple[str, str]] = {}  # the header and the fields of each
        self._required: set[str] = set()  # the methods of interfaces that are not differentiable there
        for path, code in self._codes.items():
            self._read(path, code)

    def global_types(self) -> dict[str, str]:
        """The type of each global that is declared as a DiffBuffer or an RWDiffBuffer."""
        return {name: " ".join(match[3].split()) for _, match in self._globals for name in _declared(match)}

    def for_backward(self, numbers: Mapping[str, int]) -> dict[Path, str]:
        """With no entry point, and with each such global as a constant that holds its number."""
        texts = dict(self._texts)
        for path, match in reversed(self._globals):
            values = ", ".join(f"{name} = {{ {numbers.get(name, len(numbers))} }}" for name in _declared(match))
            own = f"{match[2] or ''}static const {' '.join(match[3].split())} {values};"
            start, end = match.start(1), match.end()
            texts[path] = texts[path][:start] + own + re.sub(r"[^\r\n]", "", texts[path][start:end]) + texts[path][end:]
        return {path: _OF_ENTRY_POINTS.sub(r"\1hostrt_\2", text) for path, text in texts.items()}

    def check_calls(self, entry_point: str) -> None:
        """Refuse what Slang would get wrong. To it, what an ordinary function reads is a constant."""
        shared = re.findall(r"\bgroupshared\b([^;]*);", re.sub(_INDEX, "[]", "\n".join(self._codes.values())))
        shared = [name for each in shared for name in re.findall(r"(\w+)(?:\[\])*\s*(?:,|$)", each)]
        for function, culprit in self._reached(entry_point):
            for use in () if culprit else _attached(r"\b(\w+)\b", function.body, ["bwd_diff"]):
                raise CompileError(
                    f"{self._place(function, use)}: error: Slang takes no second derivative of bwd_diff; use fwd_diff"
                )
            # Slang would have each thread store the whole array, to change one element.
            for use in () if culprit else _attached(r"(?<!\.)\b(\w+)\b", function.body, shared):
                raise CompileError(
                    f"{self._place(function, use)}: error: a differentiated function cannot use the groupshared "
                    f"{use[1]!r}; if that holds constants, use it only in functions that are not [Differentiable]"
                )
            for use in self._uses(function) if culprit else ():
                raise CompileError(
                    f"{self._place(function, use)}: error: no gradient would pass through {use[1]!r} here, "
                    f"since {culprit}"
                )
            for use, cause in () if culprit else self._losses(function):
                raise CompileError(f"{self._place(function, use)}: error: no gradient would pass through {cause}")
        for function, culprit in self._reached(entry_point, is_all=True):
            for use in self._uses(function) if culprit else ():
                if re.match(rf"\w+{_INDEX}\s*=[^=]", function.body[use.start() :]):
                    raise CompileError(
                        f"{self._place(function, use)}: error: the gradient would miss this store to {use[1]!r}; "
                        "only a [Differentiable] function may write it, and not through no_diff"
                    )
        if self._cast(entry_point, _TO_BITS) and (cast := self._cast(entry_point, _FROM_BITS)):
            place, name = cast
            raise CompileError(
                f"{place}: error: no gradient would pass through a float's bits and back through {name!r}; mark that "
                "call no_diff if its result is a constant, or move both casts to a function with a [BackwardDerivative]"
            )

    def place_of(self, entry_point: str, pattern: str) -> str | None:
        """Of the end of its first match in a differentiated function."""
        for function, culprit in self._reached(entry_point):
            if not culprit and (use := re.search(pattern, function.body)):
                return place_at(function.path, self._codes[function.path], function.start + use.end())
        return None

    def reading(self, entry_point: str, name: str, cause: str) -> Exception:
        """The error for a read of a written buffer."""
        for function, _ in self._reached(entry_point):
            if use := re.search(rf"\b{name}\b(?!{_INDEX}\s*=[^=]|\s*\.\s*GetDimensions)", function.body):
                return CompileError(f"{self._place(function, use)}: error: {cause}")
        return KernelError(cause, near=name)

    def line_directive(self, entry_point: str, name: str) -> str:
        """One that gives the next line the place where a buffer is first used, if the text shows that."""
        for function, _ in self._reached(entry_point):
            if use := re.search(rf"\b{name}\b", function.body):
                return f"#line {self._place(function, use).rpartition(':')[2]} {json.dumps(function.path.name.lower())}"
        return ""

    def _read(self, path: Path, code: str) -> None:
        start, scopes = 0, list[tuple[str, int, int]]()  # of each open brace: its kind, its header's start, its place
        for token in re.finditer(r"[;{}]", code):
            kinds = [kind for kind, _, _ in scopes]
            if token[0] == "{":
                bare = re.sub(_ATTRIBUTES, "", code[start : token.start()]) if "function" not in kinds else ""
                scope = re.search(r"\b(namespace|struct|class|extension|interface|cbuffer|enum)\b", bare)
                scopes.append((scope[1] if scope else "function", start, token.start()))
            elif token[0] == "}" and scopes:
                kind, first, brace = scopes.pop()
                if kind == "function" and "function" not in kinds[:-1]:
                    header, body = code[first:brace], code[brace : token.end()]
                    owner = re.search(_STRUCT, code[scopes[-1][1] : scopes[-1][2]]) if scopes else None
                    self._functions.append(
                        _Function(_name_in(header), path, brace, header, body, owner[1] if owner else "")
                    )
            elif set(kinds) <= {"namespace"} and (match := _GLOBAL.fullmatch(code, start, token.end())):
                self._globals.append((path, match))
            elif "function" not in kinds:
                outer = code[scopes[-1][1] : scopes[-1][2]] if scopes else ""
                self._read_declaration(path, start, code[start : token.end()], outer)
            start = token.end()

    def _read_declaration(self, path: Path, start: int, text: str, outer: str) -> None:
        """One outside every function. `outer` is the header of its scope."""
        if re.search(r"\binterface\b", outer):
            self._required |= set() if "Differentiable" in text else {_name_in(text)} - {""}
            return
        if struct := re.search(_STRUCT, outer):
            self._structs[struct[1]] = outer, self._structs.get(struct[1], ("", ""))[1] + text * ("static" not in text)
        if "=" in text:
            self._functions.append(_Function("", path, start + text.index("="), "", text[text.index("=") :]))

    def _cast(self, entry_point: str, pattern: str) -> tuple[str, str] | None:
        """The place and name of the first such cast, or macro with one, that the user has not cut off."""
        names = {*re.findall(rf"\b(?:{pattern})\b", "\n".join(self._texts.values()))}
        while more := {name for name, text in self._macros if any(_attached(r"\b(\w+)\b", text, names))} - names:
            names |= more
        for function, culprit in self._reached(entry_point) if names else ():
            for use in () if _OWN_DERIVATIVE in culprit else _attached(r"\b(\w+)\b", function.body, names):
                if not _DETACHED_ARGUMENT.match(function.body, use.end()):
                    return self._place(function, use), use[1]
        return None

    def _holders(self) -> tuple[set[str], set[str]]:
        """The structs that hold floats: those that are differentiable, and the others."""
        found = set[str]()
        for _ in self._structs:
            types = "|".join([_FLOATS, *found])
            found = {name for name, (_, fields) in self._structs.items() if re.search(rf"\b(?:{types})\b", fields)}
        conforming = r"\b(?:struct|extension|interface)\s+(\w+)[^{;:]*:[^{;]*\b(?:IDifferentiable|IFloat)\b"
        bases = {*re.findall(conforming, "\n".join(self._codes.values()))}
        plain = {name for name in found if bases.isdisjoint(re.findall(r"\w+", self._structs[name][0]))}
        return found - plain, plain

    def _losses(self, function: _Function) -> Iterator[tuple[re.Match[str], str]]:
        """Where a differentiated function hands a value to something that Slang silently takes as a constant."""
        differentiable, plain = self._holders()
        remedy = "{0!r}, which is not IDifferentiable; declare it so, or make it with `no_diff {0}(...)`"
        for use in _attached(_MADE, function.body, plain):
            yield use, remedy.format(use[1])
        for name in plain & _result_of(function):
            for use in re.finditer(r"\breturn\s*\{", function.body):
                yield use, remedy.format(name)
        for use in re.finditer(r"=>|\bmakeTuple\b", function.body):
            yield use, "a lambda or a tuple; use a [Differentiable] function, or an IDifferentiable struct"
        callees = {each.name for each in self._functions if _loses_gradients(each, differentiable, plain)}
        for use in _attached(r"\b(\w+)\s*[(<]", function.body, callees):
            yield use, f"{use[1]!r}, which is not [Differentiable]; mark it so, or call it with no_diff"

    def _reached(self, entry_point: str, is_all: bool = False) -> Iterator[tuple[_Function, str]]:
        """Each function that it may call, with the reason if that call is not differentiated.

        Only `is_all` follows the calls that the user has cut off, as with `no_diff`.
        """
        pending, seen = [("", ""), (entry_point, "")], set()  # a call of an operator or a constructor has no name
        while pending:
            name, reason = pending.pop()
            if (visit := (name, bool(reason), _OWN_DERIVATIVE in reason)) in seen:
                continue
            seen.add(visit)
            for function in (each for each in self._functions if each.name == name):
                if "TreatAsDifferentiable" in function.header and not is_all:
                    continue
                marks = function.header + function.body * ("get" in re.findall(r"\w+", function.body))
                if re.search("Derivative|TreatAs", function.header):
                    culprit = reason or f"{name!r} {_OWN_DERIVATIVE}"
                elif name in self._required and function.owner:
                    culprit = reason or f"{name!r} is not [Differentiable] in its interface; mark it so there"
                elif not function.header:
                    culprit = "an initializer is not differentiated; read the element in a function"
                else:
                    remedy = f"{name or 'this function'!r} is not [Differentiable]; mark it so, or call it with no_diff"
                    culprit = reason or ("" if "Differentiable" in marks else remedy)
                yield function, culprit
                names = {each.name for each in self._functions}
                for word in _attached(r"\b(\w+)\s*\(", function.body, names, is_inverted=True) if is_all else ():
                    pending.append((word[1], "no_diff"))
                for word in _attached(r"\b(\w+)\b", function.body, names):
                    is_derived = _DERIVED.search(function.body, max(word.start() - 80, 0), word.start())
                    second = f"it would take a second derivative of {word[1]!r}; read the element outside it"
                    if (
                        is_derived
                        or re.match(r"\s*[(<]", function.body[word.end() :])
                        or "." in word.string[word.start() - 1]
                    ):
                        pending.append((word[1], culprit or (second if is_derived else "")))

    def _uses(self, function: _Function) -> Iterator[re.Match[str]]:
        """Where it takes an element of a DiffBuffer."""
        own = function.header + function.body
        shadows = re.findall(r"\b(?!return|else|no_diff)\w+>*\s+(\w+)\s*[\[,;=)]", own)
        whole = "\n".join(self._codes.values())
        aliases = re.findall(rf"\btypealias\s+(\w+)\s*=\s*{_TYPE}|\btypedef\s+{_TYPE}\s*(\w+)", whole)
        types = "|".join([_TYPE, *(rf"\b{''.join(each)}\b" for each in aliases)])
        members = re.findall(rf"(?:{types})\s*(\w+)\s*;", whole)
        names = {*self.global_types(), *members} - {*shadows} | {*re.findall(rf"(?:{types})\s*(\w+)", own)}
        macros = {name for name, text in self._macros if not names.isdisjoint(re.findall(r"\w+", text))}
        yield from _attached(r"\b(\w+)\s*\[", function.body, names)
        yield from _attached(r"\b(?:let|var)\s+\w+\s*=\s*(\w+)\s*;", function.body, names)
        yield from _attached(r"\b(\w+)\b", function.body, macros)

    def _place(self, function: _Function, match: re.Match[str]) -> str:
        return place_at(function.path, self._codes[function.path], function.start + match.start())


def _attached(pattern: str, code: str, names: Collection[str], is_inverted: bool = False) -> Iterator[re.Match[str]]:
    """The matches that have one of these names, but for those right after `no_diff` or `detach`, or just those."""
    for match in re.finditer(pattern, code):
        if match[1] in names and is_inverted == bool(_DETACHED.search(code, max(match.start() - 80, 0), match.start())):
            yield match


def _name_in(header: str) -> str:
    """Of a function or a property. An operator, a constructor and a subscript have none."""
    bare = re.sub(_ATTRIBUTES, "", header)
    name = re.search(r"(\w+)\s*(?::.*)?$" if re.search(r"\bproperty\b", bare) else r"(\w+)\s*(?:<[^()]*>\s*)?\(", bare)
    return name[1] if name and not re.search(r"\b(operator|__(init|subscript))\b", bare) else ""


def _result_of(function: _Function) -> set[str]:
    """The words before its parameters, among which is the type of its result."""
    return {*re.findall(r"\w+", re.sub(_ATTRIBUTES, "", function.header).partition("(")[0])}


def _loses_gradients(function: _Function, differentiable: set[str], plain: set[str]) -> bool:
    """Whether it takes floats, and gives some back in another way than the one that Slang checks, as its result."""
    if re.search("Differentiable|Derivative", function.header):
        return False
    start, _, parameters = re.sub(_ATTRIBUTES, "", function.header).partition("(")
    types = "|".join([_FLOATS, *differentiable, *re.findall(r"[<,]\s*(\w+)\s*(?=[:,>])", start)])
    floats = [each for each in parameters.split(",") if re.search(rf"\b(?:{types})\b", each)]
    takes = function.owner in differentiable or any(not re.search(r"\b(out|no_diff)\b", each) for each in floats)
    changes = "[mutating]" in function.header and function.owner in differentiable | plain
    results = _result_of(function) | {*re.findall(r"\b(?:in)?out\s+(\w+)", parameters)}
    return takes and bool(changes or plain & results or any(re.search(r"\b(in)?out\b", each) for each in floats))


def _declared(match: re.Match[str]) -> list[str]:
    return re.findall(r"(?:^|,)\s*(\w+)\b(?!\s*\[)", re.sub(r"\([^()]*\)", "", match[4]))


def _blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", match[0])
