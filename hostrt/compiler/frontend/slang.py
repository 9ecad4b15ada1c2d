"""Talking to the Slang compiler, which runs in a worker process."""

import importlib.util
import json
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hostrt.compiler.frontend.text import SourceFiles
from hostrt.errors import CompileError

# 41012 says that a kernel needs more than the base profile; the record's capabilities say which.
# The others are about which binding a buffer gets, and lowering replaces those.
_SILENCED = ("-warnings-disable", "41012,31106,31107,39001,39029")
_TARGET = ("-target", "spirv", "-profile", "spirv_1_3", "-O2", "-g1", *_SILENCED)
_DIAGNOSTIC = re.compile(r"^((?:fatal |internal )?error|warning)(\[\w+\])?: (.*)\n *--> (.*:\d+:\d+)$", re.MULTILINE)
_GLSL_DIAGNOSTIC = re.compile(r"^(ERROR|WARNING): (.*?:\d+): ", re.MULTILINE)
# The oldest with subgroups, and the newest that Vulkan 1.1 takes.
_GLSL_SPIRV_VERSION = (1, 3)


class GenericError(CompileError):
    """An entry point was not given one type or value for each of its generic parameters."""


@dataclass(frozen=True)
class Output:
    """What one run of a compiler gave. Only Slang has reflection."""

    spirv: bytes
    reflection: dict[str, Any] | None = None
    warnings: str = ""


def library_path() -> Path:
    """The compiler library inside slangpy's wheel, found without importing slangpy."""
    spec = importlib.util.find_spec("slangpy")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in sorted(Path(folder).glob("*slang-compiler*")):
            if path.suffix not in (".lib", ".pdb"):
                return path
    raise CompileError(
        "the Slang compiler is missing: run `pip install 'slangpy>=0.43.1,<0.44'`. If that has no wheel for this "
        "system, run `hostrt compile` on another, and load its registry here"
    )


class Slang:
    """One worker process, started on first use. Not for several threads at once."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[str] | None = None
        self._source, self._files = Path(), SourceFiles()

    def open(self, source: Path, files: SourceFiles, language: str, flags: Sequence[str]) -> Output:
        """Check a file and list its entry points, generating no code."""
        self._source, self._files = source, files
        return self._output(self._ask("open", ["-lang", language, str(source), *_TARGET, *flags, "-no-codegen"]))

    def generate(self, number: int, types: Sequence[str] = ()) -> Output:
        """Compile the entry point at this place in the open file's reflection."""
        reply = self._ask("generate", number, list(types))
        if (count := reply["generics"]) != len(types):
            raise GenericError(f"has {count} generic parameter{'s' * (count != 1)}, and {len(types)} types were given")
        return self._output(reply)

    def compile_glsl(self, source: Path, text: str) -> Output:
        """With the glslang that ships with Slang."""
        self._source = source
        reply = self._ask("glsl", str(source), text, _GLSL_SPIRV_VERSION)
        diagnostics = _GLSL_DIAGNOSTIC.sub(lambda match: f"{match[2]}: {match[1].lower()}: ", reply["diagnostics"])
        return self._output(reply | {"diagnostics": diagnostics})

    def optimize(self, source: Path, spirv: bytes) -> Output:
        """Inline every function, among other things."""
        self._source = source
        return self._output(self._ask("optimize", spirv.hex()))

    def validate(self, source: Path, spirv: bytes) -> str | None:
        """The validator's complaint about `spirv`, if it has one."""
        self._source = source
        reply = self._ask("validate", spirv.hex())
        return None if reply["ok"] else str(reply["diagnostics"]).strip()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            with suppress(OSError, ValueError):
                worker.communicate()

    def _output(self, reply: dict[str, Any]) -> Output:
        # Lead with the place, as editors and build tools expect.
        diagnostics, source = _DIAGNOSTIC.sub(r"\4: \1\2: \3", reply["diagnostics"]).strip(), str(self._source)
        if not reply["ok"]:
            raise CompileError(diagnostics if source in diagnostics else f"{diagnostics}\nwhile compiling {source}")
        return Output(bytes.fromhex(reply.get("spirv", "")), reply.get("reflection"), diagnostics)

    def _ask(self, job: str, *arguments: object) -> Any:
        if self._worker is None:
            script = Path(__file__).with_name("slang_worker.py")
            self._worker = subprocess.Popen(
                [sys.executable, "-I", "-S", str(script), str(library_path())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
        worker = self._worker
        assert worker.stdout
        with suppress(OSError):
            print(json.dumps([job, arguments]), file=worker.stdin, flush=True)
            while line := worker.stdout.readline():
                if "load" not in (reply := json.loads(line)):
                    return reply
                data = self._files.for_slang(reply["load"])
                print(json.dumps(None if data is None else data.hex()), file=worker.stdin, flush=True)
        status = worker.wait()
        self.close()
        raise CompileError(f"{self._source}:1: error: the Slang compiler crashed on this file (exit status {status})")
