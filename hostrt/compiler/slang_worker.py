"""The process that holds the Slang library, so that a compiler crash cannot take its caller down.

Run as a script with the library's path. It answers each JSON line on standard input with one on
standard output, and imports only the standard library.
"""

import ctypes
import json
import os
import re
import sys
import tempfile
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "spCreateSession": (c_void_p, c_char_p),
    "spCreateCompileRequest": (c_void_p, c_void_p),
    "spDestroyCompileRequest": (None, c_void_p),
    "spProcessCommandLineArguments": (c_int, c_void_p, POINTER(c_char_p), c_int),
    "spCompile": (c_int, c_void_p),
    "spGetDiagnosticOutput": (c_char_p, c_void_p),
    "spGetDependencyFileCount": (c_int, c_void_p),
    "spGetDependencyFilePath": (c_char_p, c_void_p, c_int),
    "spGetEntryPointCode": (c_void_p, c_void_p, c_int, POINTER(c_size_t)),
    "spGetReflection": (c_void_p, c_void_p),
    "spReflection_ToJson": (c_int, c_void_p, c_void_p, POINTER(c_void_p)),
}
_BLOB_RELEASE, _BLOB_POINTER, _BLOB_SIZE = 2, 3, 4  # places in ISlangBlob's method table
_C_ESCAPES = {b"a": b"\a", b"v": b"\v", b"'": b"'", b"?": b"?"}


class Library:
    def __init__(self, path: Path) -> None:
        self.api = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self.api, name)
            function.restype, function.argtypes = result, arguments
        self.session = self.api.spCreateSession(None)
        self.validator = ctypes.CDLL(str(next(path.parent.glob("*slang-glslang*")))).glslang_validateSPIRV
        self.validator.restype, self.validator.argtypes = c_bool, (c_char_p, c_int)

    def compile(self, arguments: list[str]) -> dict[str, Any]:
        api, encoded = self.api, [os.fsencode(argument) for argument in arguments]
        request = api.spCreateCompileRequest(self.session)
        succeeded = (
            api.spProcessCommandLineArguments(request, (c_char_p * len(encoded))(*encoded), len(encoded)) >= 0
            and api.spCompile(request) >= 0
        )
        reply = {"ok": succeeded, "diagnostics": api.spGetDiagnosticOutput(request).decode(errors="replace")}
        if succeeded:
            size = c_size_t()
            code = api.spGetEntryPointCode(request, 0, byref(size)) if "-entry" in arguments else None
            reply["spirv"] = ctypes.string_at(code, size.value).hex() if code else ""
            reply["reflection"] = self.reflection(request)
            reply["files"] = [
                os.fsdecode(api.spGetDependencyFilePath(request, index))
                for index in range(api.spGetDependencyFileCount(request))
            ]
        api.spDestroyCompileRequest(request)
        return reply

    def reflection(self, request: int) -> Any:
        blob = c_void_p()
        self.api.spReflection_ToJson(self.api.spGetReflection(request), request, byref(blob))
        methods = ctypes.cast(blob, POINTER(POINTER(c_void_p)))[0]

        def call(method: int) -> int:
            return int(ctypes.CFUNCTYPE(c_size_t, c_void_p)(methods[method])(blob))

        text = ctypes.string_at(call(_BLOB_POINTER), call(_BLOB_SIZE))
        call(_BLOB_RELEASE)
        # Slang escapes strings as C does, with octal for every byte outside ASCII.
        text = re.sub(rb"\\([0-7]{1,3}|.)", _unescape, text)
        return json.loads(text.decode(errors="replace"), strict=False)

    def validate(self, spirv: bytes) -> dict[str, Any]:
        """Run the SPIRV-Tools validator that ships with Slang. It reports on standard error."""
        with tempfile.TemporaryFile() as log:
            saved = os.dup(2)
            os.dup2(log.fileno(), 2)
            valid = self.validator(spirv, len(spirv) // 4)
            os.dup2(saved, 2)
            os.close(saved)
            log.seek(0)
            return {"ok": valid, "diagnostics": log.read().decode(errors="replace")}


def _unescape(match: re.Match[bytes]) -> bytes:
    if match[1][:1] in b"01234567":
        return bytes([int(match[1], 8) & 255])
    return _C_ESCAPES.get(match[1], match[0])


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever Slang prints must not land among the replies
    library = Library(Path(sys.argv[1]))
    for line in sys.stdin:
        job = json.loads(line)
        reply = (
            library.compile(job["compile"]) if "compile" in job else library.validate(bytes.fromhex(job["validate"]))
        )
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
