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
        """The JSON gives no buffer's stride, and does not say which matrices are stored by columns."""
        api = self._api
        for at, variable in enumerate(variables):
            kind, layout = variable["type"], api("spReflectionVariableLayout_GetTypeLayout", api(by_index, owner, at))
            while layout and kind["kind"] != "matrix" and (inner := kind.get("elementType") or kind.get("resultType")):
                layout = api("spReflectionTypeLayout_GetElementTypeLayout", layout)
                if layout and kind.get("baseShape") == "structuredBuffer":
                    kind["stride"] = api("spReflectionTypeLayout_GetStride", layout, _BYTES, result=c_size_t)
                kind = inner
            if layout and kind["kind"] == "matrix":
                order = api("spReflectionTypeLayout_GetMatrixLayoutMode", layout, result=c_int)
                kind["isColumnMajor"] = order == _COLUMN_MAJOR
            elif layout:
                self._note_layouts(kind.get("fields", []), "spReflectionTypeLayout_GetFieldByIndex", layout)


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
