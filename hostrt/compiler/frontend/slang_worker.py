"""The process that holds the Slang library, so that a compiler crash cannot take its caller down.

Run as a script with the library's path. It answers each JSON line on standard input with one on standard output, and
imports only the standard library. It opens no source: while it works on a job, it asks its caller for each file.
"""

import ctypes
import json
import os
import re
import sys
import tempfile
import uuid
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "slang_createGlobalSession2": (c_int, c_void_p, c_void_p),
    "slang_createBlob": (c_void_p, c_char_p, c_size_t),
    "spCreateCompileRequest": (c_void_p, c_void_p),
    "spDestroyCompileRequest": (None, c_void_p),
    "spSetFileSystem": (None, c_void_p, c_void_p),
    "spProcessCommandLineArguments": (c_int, c_void_p, POINTER(c_char_p), c_int),
    "spCompile": (c_int, c_void_p),
    "spGetDiagnosticOutput": (c_char_p, c_void_p),
    "spGetReflection": (c_void_p, c_void_p),
    "spReflection_ToJson": (c_int, c_void_p, c_void_p, c_void_p),
    "spReflection_GetParameterByIndex": (c_void_p, c_void_p, c_int),
    "spReflection_getEntryPointByIndex": (c_void_p, c_void_p, c_int64),
    "spReflectionEntryPoint_getParameterByIndex": (c_void_p, c_void_p, c_int),
    "spReflectionVariableLayout_GetTypeLayout": (c_void_p, c_void_p),
    "spReflectionTypeLayout_GetFieldByIndex": (c_void_p, c_void_p, c_int),
    "spReflectionTypeLayout_GetElementTypeLayout": (c_void_p, c_void_p),
    "spReflectionTypeLayout_GetMatrixLayoutMode": (c_int, c_void_p),
    "spCompileRequest_getProgram": (c_int, c_void_p, c_void_p),
    "spCompileRequest_getEntryPoint": (c_int, c_void_p, c_int64, c_void_p),
}
# Places in the method tables of slang.h: of every interface, then of ISlangBlob, ISession and IComponentType.
_RELEASE, _BLOB_POINTER, _BLOB_SIZE, _COMPOSE = 2, 3, 4, 6
_GET_SESSION, _GET_LAYOUT, _COUNT_GENERICS, _GET_CODE, _SPECIALIZE, _LINK = 3, 4, 5, 6, 9, 10
_FILE_SYSTEM = uuid.UUID("003a09fc-3a4d-4ba0-ad60-1fd863a915ab").bytes_le
_NO_INTERFACE, _NOT_FOUND = 0x80004002 - 2**32, 0x82000005 - 2**32
_LANGUAGE_VERSION, _EXPRESSION_ARGUMENT, _COMPUTE_STAGE, _COLUMN_MAJOR = 2025, 2, 6, 2
_GLSLANG_COMPILE, _GLSLANG_OPTIMIZE, _HIGH_OPTIMIZATION, _LINE_NUMBERS = 0, 2, 2, 1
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


def _call(instance: c_void_p, method: int, *arguments: Any, result: Any = c_int) -> Any:
    """Call a method of one of Slang's interfaces. Each argument is a pointer, or an integer as wide as one."""
    table = ctypes.cast(instance, POINTER(POINTER(c_void_p)))[0]
    return CFUNCTYPE(result, *[c_void_p] * (1 + len(arguments)))(table[method])(instance, *arguments)


def _take(blob: c_void_p) -> bytes:
    if not blob:
        return b""
    data = ctypes.string_at(_call(blob, _BLOB_POINTER, result=c_void_p), _call(blob, _BLOB_SIZE, result=c_size_t))
    _call(blob, _RELEASE)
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
    """Each public method is a job."""

    def __init__(self, path: Path, ask: Callable[[Json], Any]) -> None:
        self._api, self._ask = ctypes.CDLL(str(path)), ask
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._api, name)
            function.restype, function.argtypes = result, arguments
        self._glslang = ctypes.CDLL(str(next(path.parent.glob("*slang-glslang*"))))
        self._glslang.glslang_validateSPIRV.restype = c_bool
        self._files, self._session, self._request = _FileSystem(self._load), c_void_p(), None

    def open(self, arguments: list[str]) -> Json:
        """Check a file, and keep it for `generate`."""
        api, encoded = self._api, [os.fsencode(argument) for argument in arguments]
        if not self._session:
            with_glsl = (ctypes.c_uint32 * 20)(80, 0, _LANGUAGE_VERSION, 1)  # a SlangGlobalSessionDesc
            api.slang_createGlobalSession2(with_glsl, byref(self._session))
        if self._request:
            api.spDestroyCompileRequest(self._request)
        request = self._request = api.spCreateCompileRequest(self._session)
        api.spSetFileSystem(request, byref(self._files.instance))
        succeeded = (
            api.spProcessCommandLineArguments(request, (c_char_p * len(encoded))(*encoded), len(encoded)) >= 0
            and api.spCompile(request) >= 0
        )
        reply = {"ok": succeeded, "diagnostics": api.spGetDiagnosticOutput(request).decode(errors="replace")}
        return reply | {"reflection": self._reflection(api.spGetReflection(request))} if succeeded else reply

    def generate(self, number: int, types: list[str]) -> Json:
        """Compile one entry point of the open file."""
        messages: list[bytes] = []
        made: list[c_void_p] = []

        def make(instance: c_void_p, method: int, *arguments: Any) -> c_void_p:
            result, diagnostics = c_void_p(), c_void_p()
            status = _call(instance, method, *arguments, byref(result), byref(diagnostics))
            messages.append(_take(diagnostics))
            if status < 0 or not result:
                raise LookupError
            made.append(result)
            return result

        modules, entry_point = c_void_p(), c_void_p()
        self._api.spCompileRequest_getProgram(self._request, byref(modules))
        self._api.spCompileRequest_getEntryPoint(self._request, number, byref(entry_point))
        made += modules, entry_point
        reply: Json = {"ok": False, "generics": _call(entry_point, _COUNT_GENERICS, result=c_int64)}
        try:
            if len(types) == reply["generics"]:
                if types:
                    values = [_SpecializationArgument(_EXPRESSION_ARGUMENT, each.encode()) for each in types]
                    arguments = (_SpecializationArgument * len(types))(*values)
                    entry_point = make(entry_point, _SPECIALIZE, arguments, len(types))
                session = c_void_p(_call(modules, _GET_SESSION, result=c_void_p))
                program = make(make(session, _COMPOSE, (c_void_p * 2)(modules, entry_point), 2), _LINK)
                make(program, _GET_CODE, 0, 0)
                layout = _call(program, _GET_LAYOUT, 0, None, result=c_void_p)
                reply |= {"ok": True, "spirv": _take(made.pop()).hex(), "reflection": self._reflection(layout)}
        except LookupError:
            pass
        for each in reversed(made):
            _call(each, _RELEASE)
        return reply | {"diagnostics": b"".join(messages).decode(errors="replace")}

    def glsl(self, path: str, text: str, spirv_version: list[int]) -> Json:
        return self._run_glslang(path, text.encode(), spirv_version, action=_GLSLANG_COMPILE, debug_info=_LINE_NUMBERS)

    def optimize(self, spirv: str) -> Json:
        code = bytes.fromhex(spirv)
        return self._run_glslang(
            "", code, [code[6], code[5]], action=_GLSLANG_OPTIMIZE, optimization=_HIGH_OPTIMIZATION
        )

    def validate(self, spirv: str) -> Json:
        """Run the SPIRV-Tools validator that ships with Slang. It reports on standard error."""
        code = bytes.fromhex(spirv)
        with tempfile.TemporaryFile() as log:
            saved = os.dup(2)
            os.dup2(log.fileno(), 2)
            valid = self._glslang.glslang_validateSPIRV(code, len(code) // 4)
            os.dup2(saved, 2)
            os.close(saved)
            log.seek(0)
            return {"ok": valid, "diagnostics": log.read().decode(errors="replace")}

    def _run_glslang(self, path: str, data: bytes, spirv_version: list[int], **options: int) -> Json:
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
        failed = self._glslang.glslang_compile_1_1(byref(request))
        return {"ok": not failed, "spirv": output.hex(), "diagnostics": messages.decode(errors="replace")}

    def _load(self, path: str) -> int | None:
        content = self._ask({"load": path})
        if content is None:
            return None
        data = bytes.fromhex(content) or b"\n"  # Slang makes no empty blob
        return int(self._api.slang_createBlob(data, len(data)))

    def _reflection(self, layout: int) -> Any:
        blob = c_void_p()
        self._api.spReflection_ToJson(layout, self._request, byref(blob))
        # Slang escapes strings as C does, with octal for every byte outside ASCII.
        text = re.sub(rb"\\([0-7]{1,3}|.)", _unescape, _take(blob))
        reflection, api = json.loads(text.decode(errors="replace"), strict=False), self._api
        self._note_orders(reflection.get("parameters", []), api.spReflection_GetParameterByIndex, layout)
        for at, entry in enumerate(reflection.get("entryPoints", ())):
            owner = api.spReflection_getEntryPointByIndex(layout, at)
            self._note_orders(entry.get("parameters", []), api.spReflectionEntryPoint_getParameterByIndex, owner)
        return reflection

    def _note_orders(self, variables: list[Json], by_index: Callable[[int, int], int], owner: int) -> None:
        """The JSON does not say which matrices are stored by columns."""
        api = self._api
        for at, variable in enumerate(variables):
            kind, layout = variable["type"], api.spReflectionVariableLayout_GetTypeLayout(by_index(owner, at))
            while layout and kind["kind"] != "matrix" and (inner := kind.get("elementType") or kind.get("resultType")):
                kind, layout = inner, api.spReflectionTypeLayout_GetElementTypeLayout(layout)
            if layout and kind["kind"] == "matrix":
                kind["isColumnMajor"] = api.spReflectionTypeLayout_GetMatrixLayoutMode(layout) == _COLUMN_MAJOR
            elif layout:
                self._note_orders(kind.get("fields", []), api.spReflectionTypeLayout_GetFieldByIndex, layout)


def _unescape(match: re.Match[bytes]) -> bytes:
    if match[1][:1] in b"01234567":
        return bytes([int(match[1], 8) & 255])
    return _C_ESCAPES.get(match[1], match[0])


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever Slang prints must not land among the replies

    def ask(message: Json) -> Any:
        print(json.dumps(message), file=replies, flush=True)
        return json.loads(sys.stdin.readline())

    library = Library(Path(sys.argv[1]), ask)
    while line := sys.stdin.readline():
        job, arguments = json.loads(line)
        print(json.dumps(getattr(library, job)(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main()
