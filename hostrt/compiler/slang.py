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

from hostrt.errors import CompileError

# 41012 says that a kernel needs more than the base profile; the record's capabilities say which.
# The others are about which binding a buffer gets, and lowering replaces those.
_TARGET = ("-target", "spirv", "-profile", "spirv_1_3", "-warnings-disable", "41012,31106,31107,39001")
_DIAGNOSTIC = re.compile(r"^((?:fatal |internal )?error|warning)(\[\w+\])?: (.*)\n *--> (.*:\d+:\d+)$", re.MULTILINE)


@dataclass(frozen=True)
class Output:
    """What one run of Slang gave."""

    reflection: dict[str, Any]
    spirv: bytes
    files: list[Path]
    warnings: str


def library_path() -> Path:
    """The compiler library inside slangpy's wheel, found without importing slangpy."""
    spec = importlib.util.find_spec("slangpy")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in sorted(Path(folder).glob("*slang-compiler*")):
            if path.suffix not in (".lib", ".pdb"):
                return path
    raise CompileError("the Slang compiler is missing: run `pip install 'slangpy>=0.43.1,<0.44'`")


class Slang:
    """One worker process, started on first use. Not for several threads at once."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[str] | None = None

    def reflect(self, source: Path, flags: Sequence[str]) -> Output:
        """Check a file and list its entry points, generating no code."""
        return self._compile(source, [*flags, "-no-codegen"])

    def generate(self, source: Path, entry_point: str, flags: Sequence[str]) -> Output:
        """Compile one entry point."""
        # The library writes no file, but generates nothing unless an output is named.
        return self._compile(source, [*flags, "-O2", "-entry", entry_point, "-stage", "compute", "-o", "unused.spv"])

    def validate(self, source: Path, spirv: bytes) -> str | None:
        """The validator's complaint about `spirv`, if it has one."""
        reply = self._ask(source, {"validate": spirv.hex()})
        return None if reply["ok"] else str(reply["diagnostics"]).strip()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            with suppress(OSError, ValueError):
                worker.communicate()

    def _compile(self, source: Path, flags: list[str]) -> Output:
        reply = self._ask(source, {"compile": ["-lang", "slang", str(source), *_TARGET, *flags]})
        # Lead with the place, as editors and build tools expect.
        diagnostics = _DIAGNOSTIC.sub(r"\4: \1\2: \3", reply["diagnostics"]).strip()
        if not reply["ok"]:
            raise CompileError(
                diagnostics if str(source) in diagnostics else f"{diagnostics}\nwhile compiling {source}"
            )
        files = [Path(name) for name in reply["files"]]
        return Output(reply["reflection"], bytes.fromhex(reply["spirv"]), files, diagnostics)

    def _ask(self, source: Path, job: dict[str, Any]) -> Any:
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
            print(json.dumps(job), file=worker.stdin, flush=True)
            if line := worker.stdout.readline():
                return json.loads(line)
        status = worker.wait()
        self.close()
        raise CompileError(f"{source}:1: error: the Slang compiler crashed on this file (exit status {status})")
