"""The process that holds the Slang library, so that a compiler crash cannot take its caller down.

Run as a script with the library's path. It answers each job on standard input with a message on standard output, and
imports only the standard library. It opens no source: while it works on a job, it asks its caller for each file.
"""

import ctypes
import json
import marshal
import os
import re
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Places in the method tables of slang.h: of every interface, then of ISlangBlob, ISession and IComponentType.
_RELEASE, _BLOB_POINTER, _BLOB_SIZE, _COMPOSE, _CONFORM = 2, 3, 4, 6, 15
_GET_SESSION, _GET_LAYOUT, _COUNT_GENERICS, _GET_CODE, _SPECIALIZE, _LINK = 3, 4, 5, 6, 9, 10
_FILE_SYSTEM = uuid.UUID("003a09fc-3a4d-4ba0-ad60-1fd863a915ab").bytes_le
_NO_INTERFACE, _NOT_FOUND = 0x80004002 - 2**32, 0x82000005 - 2**32
_LANGUAGE_VERSION, _EXPRESSION, _COMPUTE_STAGE, _COLUMN_MAJOR, _BYTES = 2025, 2, 6, 2, 8
_GET_DECLARATION, _FUNCTION, _GENERIC, _NAMESPACE, _STRUCTURED_BUFFER_RULES = 28, 2, 4, 6, 2
_TYPE_KINDS = {1: "struct", 2: "array", 3: "matrix", 4: "vector", 5: "scalar", 20: "enum"}
_MODIFIERS = {"no_diff": 1, "static": 2, "differentiable": 6, "in": 8, "out": 9, "inout": 10}
_C_ESCAPES = {b"a": b"\a", b"v": b"\v", b"'": b"'", b"?": b"?"}
_Sink = CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)


class _SpecializationArgument(ctypes.Structure):
    _fields_ = (("kind", c_int), ("expression", c_char_p))


class _GlslangRequest(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("path", c_char_p),
        ("begin", c_void_p),
        ("end", c_void_p),
        ("diagnostics", _Sink),
        ("diagnostics_data", c_void_p),
        ("output", _Sink),
        ("output_data", c_void_p),
        ("stage", c_int),
        ("action", c_int),
        ("optimization", c_int),
        ("debug_info", c_int),
        ("target", c_char_p),
        ("spirv_version", c_int * 3),
    )


def _call(function: Any, *arguments: Any, result: Any = c_void_p) -> Any:
    """`function` is an address, or a name and a library. Each argument is a pointer, or an integer as wide as one."""
    return CFUNCTYPE(result, *[c_void_p] * len(arguments))(function)(*arguments)


def _method(instance: Any, place: int, *arguments: Any, result: Any = c_void_p) -> Any:
    return _call(ctypes.cast(instance, POINTER(POINTER(c_void_p)))[0][place], instance, *arguments, result=result)


def _take(blob: c_void_p) -> bytes:
    if not blob:
        return b""
    data = ctypes.string_at(_method(blob, _BLOB_POINTER), _method(blob, _BLOB_SIZE, result=c_size_t))
    _method(blob, _RELEASE)
    return data


class _FileSystem:
    """An ISlangFileSystem whose files come from `load`, as blobs."""

    def __init__(self, load: Callable[[str], int | None]) -> None:
        def cast(this: int, identity: int) -> int | None:
            return this if ctypes.string_at(identity, len(_FILE_SYSTEM)) == _FILE_SYSTEM else None

        def query(this: int, identity: int, out: Any) -> int:
            out[0] = cast(this, identity)
            return 0 if out[0] else _NO_INTERFACE

        def load_file(_: int, path: bytes, out: Any) -> int:
            out[0] = load(os.fsdecode(path))
            return 0 if out[0] else _NOT_FOUND

        count = CFUNCTYPE(c_int, c_void_p)(lambda _: 1)
        self._methods = [
            CFUNCTYPE(c_int, c_void_p, c_void_p, POINTER(c_void_p))(query),
            count,
            count,
            CFUNCTYPE(c_void_p, c_void_p, c_void_p)(cast),
            CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(c_void_p))(load_file),
        ]
        self._table = (c_void_p * len(self._methods))(*(ctypes.cast(each, c_void_p) for each in self._methods))
        self.instance = c_void_p(ctypes.addressof(self._table))


class _Declarations:
    """Functions and types, of which Slang's JSON has only the entry points and their parameters."""

    def __init__(self, api: Callable[..., Any], program: int) -> None:
        self._api, self._program, self._has_layouts = api, program, True

    def functions(self, declaration: int, scope: str = "") -> dict[int, str]:
        """The declarations of those in a module or a namespace, with their names."""
        found: dict[int, str] = {}
        for child in self._each("Decl_getChildrenCount", "Decl_getChild", declaration):
            name = scope + self._text("Decl_getName", child)
            if self._number("Decl_getKind", child) == _GENERIC:
                child = self._get("Generic_GetInnerDecl", self._get("Decl_castToGeneric", child))
            kind = self._number("Decl_getKind", child)
            found |= self.functions(child, f"{name}::") if kind == _NAMESPACE else {}
            found |= {child: name} if kind == _FUNCTION else {}
        return found

    def signature(self, name: str, own: dict[int, str]) -> Json | None:
        """The file's `own` functions win over Slang's of the same name."""
        bare, _, values = name.removesuffix(">").partition("<")
        found = [self._get("Decl_castToFunction", each) for each, other in own.items() if other == bare]
        found = found or [self._get("_FindFunctionByName", self._program, bare.encode())]
        if len(found) > 1 or (found[0] and self._get("Function_isOverloaded", found[0], result=c_bool)):
            return {"is_overloaded": True}
        function = self._specialized(found[0], name, values) if found[0] and values else found[0]
        if not function:
            return None
        generic = not values and self._get("Function_GetGenericContainer", function)
        self._has_layouts = not generic
        parameters = self._each("Function_GetParameterCount", "Function_GetParameter", function)
        return {
            "modifiers": self._modifiers("Function", function),
            "generics": self._generics(generic) if generic else {},
            "parameters": [self._variable(each) | self._default(each) for each in parameters],
            "result": self.type(self._get("Function_GetResultType", function)),
        }

    def _specialized(self, function: int, name: str, values: str) -> Any:
        """A name with types is ambiguous if Slang has such a function too. The parameters then give the types."""
        generic = self._get("Function_GetGenericContainer", function)
        if (found := self._get("_FindFunctionByName", self._program, name.encode())) or not generic:
            return found
        given = dict(zip(self._generics(generic), values.split(","), strict=False))
        parameters = self._each("Function_GetParameterCount", "Function_GetParameter", function)
        names = (self._name(self._get("Variable_GetType", each)) for each in parameters)
        names = (re.sub(r"\w+", lambda word: given.get(word[0], word[0]), each) for each in names)
        types = [self._get("_FindTypeByName", self._program, each.encode()) for each in names]
        array = (c_void_p * len(types))(*types)
        return all(types) and self._get("Function_specializeWithArgTypes", function, len(types), array)

    def _generics(self, generic: int) -> dict[str, list[str]]:
        """In order, each with the interfaces that it must conform to."""
        found = {}
        for each in self._each("Generic_GetValueParameterCount", "Generic_GetValueParameter", generic):
            found[self._text("Variable_GetName", each)] = list[str]()
        for each in self._each("Generic_GetTypeParameterCount", "Generic_GetTypeParameter", generic):
            getter = "Generic_GetTypeParameterConstraint"
            bounds = self._each(f"{getter}Count", f"{getter}Type", generic, each)
            found[self._text("Variable_GetName", each)] = list(map(self._name, bounds))
        children = self._each("Decl_getChildrenCount", "Decl_getChild", self._get("Generic_asDecl", generic))
        return {name: found[name] for each in children if (name := self._text("Decl_getName", each)) in found}

    def _variable(self, variable: int, layout: int | None = None) -> Json:
        return {
            "name": self._text("Variable_GetName", variable),
            "modifiers": self._modifiers("Variable", variable),
            "type": self.type(self._get("Variable_GetType", variable), layout),
        }

    def _default(self, variable: int) -> Json:
        """Slang gives the value only of a literal."""
        if not self._get("Variable_HasDefaultValue", variable, result=c_bool):
            return {}
        for getter, value in (("Int", ctypes.c_int64()), ("Float", ctypes.c_float())):
            if self._number(f"Variable_GetDefaultValue{getter}", variable, byref(value)) >= 0:
                return {"default": value.value}
        return {"default": None}

    def type(self, own: int, layout: int | None = None) -> Json:
        """A struct is laid out as in a structured buffer. Generic types have no sizes but in their names."""
        kind = _TYPE_KINDS.get(self._number("Type_GetKind", own), "other")
        found: Json = {"name": self._name(own), "kind": kind}
        if kind == "scalar":
            found["scalar"] = self._number("Type_GetScalarType", own)
        elif kind == "struct" and self._has_layouts:
            layout = layout or self._get("_GetTypeLayout", self._program, own, _STRUCTURED_BUFFER_RULES)
            interface = self._get("_FindTypeByName", self._program, b"IDifferentiable")
            found["is_differentiable"] = self._get("_isSubType", self._program, own, interface, result=c_bool)
            found["fields"] = [
                self._variable(
                    self._get("VariableLayout_GetVariable", each), self._get("VariableLayout_GetTypeLayout", each)
                )
                | {"offset": self._number("VariableLayout_GetOffset", each, _BYTES)}
                for each in self._each("TypeLayout_GetFieldCount", "TypeLayout_GetFieldByIndex", layout)
            ]
        elif kind not in ("struct", "other"):
            inner = layout and self._get("TypeLayout_GetElementTypeLayout", layout)
            found["element"] = self.type(self._get("Type_GetElementType", own), inner)
            counts = {"matrix": ("Row", "Column"), "enum": ()}.get(kind, ("Element",)) * self._has_layouts
            found["shape"] = [self._number(f"Type_Get{each}Count", own) for each in counts]
        if layout:
            found["bytes"] = self._number("TypeLayout_GetStride", layout, _BYTES)
            found["is_column_major"] = self._number("TypeLayout_GetMatrixLayoutMode", layout) == _COLUMN_MAJOR
        return found

    def _modifiers(self, kind: str, owner: int) -> list[str]:
        return [name for name, code in _MODIFIERS.items() if self._get(f"{kind}_FindModifier", owner, code)]

    def _name(self, own: int) -> str:
        blob = c_void_p()
        self._get("Type_GetFullName", own, byref(blob))
        return _take(blob).rstrip(b"\0").decode(errors="replace")

    def _each(self, count: str, item: str, *owner: Any) -> list[int]:
        return [self._get(item, *owner, at) for at in range(self._number(count, *owner))]

    def _text(self, name: str, owner: int) -> str:
        return (self._get(name, owner, result=c_char_p) or b"").decode(errors="replace")

    def _number(self, name: str, *arguments: Any) -> Any:
        return self._get(name, *arguments, result=c_int)

    def _get(self, name: str, *arguments: Any, result: Any = c_void_p) -> Any:
        return self._api(f"spReflection{name}", *arguments, result=result)


class Library:
    """Each public method is a job. It gives its `diagnostics`, and what it made, which is nothing if it `failed`."""

    def __init__(self, path: Path, ask: Callable[[str], bytes | None]) -> None:
        self._slang, self._ask = ctypes.CDLL(str(path)), ask
        self._glslang = ctypes.CDLL(str(next(path.parent.glob("*slang-glslang*"))))
        self._files, self._session, self._request = _FileSystem(self._load), c_void_p(), None

    def open(self, arguments: list[str]) -> Json:
        """Check a file, and keep it for `generate`."""
        api, encoded = self._api, (c_char_p * len(arguments))(*map(os.fsencode, arguments))
        if not self._session:
            with_glsl = (ctypes.c_uint32 * 20)(80, 0, _LANGUAGE_VERSION, 1)  # a SlangGlobalSessionDesc
            api("slang_createGlobalSession2", with_glsl, byref(self._session))
        if self._request:
            api("spDestroyCompileRequest", self._request)
        request = self._request = api("spCreateCompileRequest", self._session)
        api("spSetFileSystem", request, byref(self._files.instance))
        failed = (
            api("spProcessCommandLineArguments", request, encoded, len(encoded), result=c_int) < 0
            or api("spCompile", request, result=c_int) < 0
        )
        reply = {"failed": failed, "diagnostics": api("spGetDiagnosticOutput", request, result=c_char_p)}
        return reply if failed else reply | {"reflection": self._reflection(api("spGetReflection", request))}

    def find(self, names: list[str]) -> Json:
        """Which of these are types in the open file."""
        return {name: bool(self._type(name)) for name in names}

    def generate(self, number: int, types: list[str], conformances: list[tuple[str, str, int]]) -> Json:
        """Compile one entry point of the open file. A conformance is a type, its interface, and its number."""
        modules, entry_point = c_void_p(), c_void_p()
        self._api("spCompileRequest_getProgram", self._request, byref(modules))
        self._api("spCompileRequest_getEntryPoint", self._request, number, byref(entry_point))
        made, generics = [modules, entry_point], _method(entry_point, _COUNT_GENERICS, result=c_size_t)
        reply: Json = {"failed": True, "diagnostics": b"", "generics": generics}

        def make(instance: c_void_p, place: int, *arguments: Any, last: tuple[int, ...] = ()) -> c_void_p:
            result, diagnostics = c_void_p(), c_void_p()
            status = _method(instance, place, *arguments, byref(result), *last, byref(diagnostics), result=c_int)
            reply["diagnostics"] += _take(diagnostics)
            if status < 0 or not result:
                raise LookupError
            made.append(result)
            return result

        if len(types) == generics:
            with suppress(LookupError):
                if types:
                    values = (_SpecializationArgument * generics)(*((_EXPRESSION, each.encode()) for each in types))
                    entry_point = make(entry_point, _SPECIALIZE, values, generics)
                session, parts = _method(modules, _GET_SESSION), [modules, entry_point]
                for *names, order in conformances:
                    reply["conformance"] = names  # in case it fails, of which Slang says nothing
                    parts.append(make(session, _CONFORM, *map(self._type, names), last=(order,)))
                    del reply["conformance"]
                program = make(make(session, _COMPOSE, (c_void_p * len(parts))(*parts), len(parts)), _LINK)
                make(program, _GET_CODE, 0, 0)
                reflection = self._reflection(_method(program, _GET_LAYOUT, 0, None))
                reply |= {"failed": False, "spirv": _take(made.pop()), "reflection": reflection}
        for each in reversed(made):
            _method(each, _RELEASE)
        return reply

    def functions(self, name: str | None) -> Json:
        """The names of the open file's own functions, and the signature of the one that has this name."""
        module = c_void_p()
        self._api("spCompileRequest_getModule", self._request, 0, byref(module))
        declarations = _Declarations(self._api, self._api("spGetReflection", self._request))
        own = declarations.functions(_method(module, _GET_DECLARATION))
        _method(module, _RELEASE)
        return {"names": [*own.values()], "signature": declarations.signature(name, own) if name else None}

    def describe(self, name: str) -> Json:
        """A type of the open file."""
        return _Declarations(self._api, self._api("spGetReflection", self._request)).type(self._type(name))

    def glslang(self, path: str, data: bytes, spirv_version: tuple[int, int], options: dict[str, int]) -> Json:
        """Compile GLSL, or optimize SPIR-V."""
        source, output, messages = ctypes.create_string_buffer(data), bytearray(), bytearray()
        request = _GlslangRequest(
            size=ctypes.sizeof(_GlslangRequest),
            path=os.fsencode(path),
            begin=ctypes.addressof(source),
            end=ctypes.addressof(source) + len(data),
            diagnostics=_Sink(lambda start, size, _: messages.extend(ctypes.string_at(start, size))),
            output=_Sink(lambda start, size, _: output.extend(ctypes.string_at(start, size))),
            stage=_COMPUTE_STAGE,
            spirv_version=(*spirv_version, 0),
            **options,
        )
        return {"failed": self._glslang.glslang_compile_1_1(byref(request)), "spirv": output, "diagnostics": messages}

    def validate(self, spirv: bytes) -> Json:
        """Run the SPIRV-Tools validator that ships with Slang. It reports on standard error, which nobody reads."""
        with tempfile.TemporaryFile() as log:
            os.dup2(log.fileno(), 2)
            is_valid = _call(("glslang_validateSPIRV", self._glslang), spirv, len(spirv) // 4, result=c_bool)
            log.seek(0)
            return {"failed": not is_valid, "diagnostics": log.read()}

    def _api(self, name: str, *arguments: Any, result: Any = c_void_p) -> Any:
        return _call((name, self._slang), *arguments, result=result)

    def _type(self, name: str) -> Any:
        return self._api("spReflection_FindTypeByName", self._api("spGetReflection", self._request), name.encode())

    def _load(self, path: str) -> Any:
        data = self._ask(path)  # and Slang makes no empty blob
        return None if data is None else self._api("slang_createBlob", data or b"\n", max(len(data), 1))

    def _reflection(self, layout: int) -> Any:
        blob = c_void_p()
        self._api("spReflection_ToJson", layout, self._request, byref(blob))
        # Slang escapes strings as C does, with octal for every byte outside ASCII.
        text = re.sub(rb"\\([0-7]{1,3}|.)", _unescape, _take(blob))
        reflection = json.loads(text.decode(errors="replace"), strict=False)
        self._note_layouts(reflection.get("parameters", []), "spReflection_GetParameterByIndex", layout)
        for at, entry in enumerate(reflection.get("entryPoints", ())):
            owner = self._api("spReflection_getEntryPointByIndex", layout, at)
            self._note_layouts(entry.get("parameters", []), "spReflectionEntryPoint_getParameterByIndex", owner)
        return reflection

    def _note_layouts(self, variables: list[Json], by_index: str, owner: int) -> None:
        """The JSON gives no buffer's stride or texel buffer's channels, nor which matrices are stored by columns."""
        api = self._api
        for at, variable in enumerate(variables):
            kind, layout = variable["type"], api("spReflectionVariableLayout_GetTypeLayout", api(by_index, owner, at))
            if kind["kind"] in ("vector", "array") and (handle := self._handle_of(api(by_index, owner, at))):
                variable["handle"] = handle
            while layout and kind["kind"] != "matrix" and (inner := kind.get("elementType") or kind.get("resultType")):
                layout = api("spReflectionTypeLayout_GetElementTypeLayout", layout)
                if layout and kind.get("baseShape") == "structuredBuffer":
                    kind["stride"] = api("spReflectionTypeLayout_GetStride", layout, _BYTES, result=c_size_t)
                kind = inner
            if layout and kind["kind"] == "matrix":
                order = api("spReflectionTypeLayout_GetMatrixLayoutMode", layout, result=c_int)
                kind["isColumnMajor"] = order == _COLUMN_MAJOR
            elif layout and kind.get("baseShape") == "textureBuffer":
                texel = api("spReflectionType_GetResourceResultType", api("spReflectionTypeLayout_GetType", layout))
                kind["channels"] = api("spReflectionType_GetColumnCount", texel, result=c_int)
            elif layout:
                self._note_layouts(kind.get("fields", []), "spReflectionTypeLayout_GetFieldByIndex", layout)

    def _handle_of(self, variable_layout: int) -> str | None:
        """The name of what a `DescriptorHandle` stands for. The JSON shows only its two numbers."""
        variable, name = self._api("spReflectionVariableLayout_GetVariable", variable_layout), c_void_p()
        if variable:
            self._api("spReflectionType_GetFullName", self._api("spReflectionVariable_GetType", variable), byref(name))
        match = re.match(rb"(?:Array<)*DescriptorHandle<(\w+)", _take(name))
        return match[1].decode() if match else None


def _unescape(match: re.Match[bytes]) -> bytes:
    if match[1][:1] in b"01234567":
        return bytes([int(match[1], 8) & 255])
    return _C_ESCAPES.get(match[1], match[0])


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever Slang prints must not land among the replies

    def ask(message: Json | str | None) -> Any:
        """A string is the path of a file to load."""
        replies.write(b"" if message is None else marshal.dumps(message))
        replies.flush()
        return marshal.load(sys.stdin.buffer)

    library, reply = Library(Path(sys.argv[1]), ask), None
    with suppress(EOFError):
        while True:
            job, *arguments = ask(reply)
            reply = getattr(library, job)(*arguments)


if __name__ == "__main__":
    main()
