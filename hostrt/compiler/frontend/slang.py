"""Talking to the Slang compiler, which runs in a worker process."""

import importlib.util
import marshal
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, NamedTuple

from hostrt.compiler.frontend.text import SourceFiles
from hostrt.errors import CompileError
from hostrt.spirv.versions import FLOOR

Conformance = tuple[str, str, int]  # a type, its interface, and its number among that interface's

# 41012 says that a kernel needs more than the base profile; the record's capabilities say which.
# The others are about which binding a buffer gets, and lowering replaces those.
_SILENCED = ("-warnings-disable", "41012,31106,31107,39001,39029")
_TARGET = ("-target", "spirv", "-O2", "-g1", *_SILENCED)
_DIAGNOSTIC = re.compile(r"^((?:fatal |internal )?error|warning)(\[\w+\])?: (.*)\n *--> (.*:\d+:\d+)$", re.MULTILINE)
_GLSL_DIAGNOSTIC = re.compile(r"^(ERROR|WARNING): (.*?:\d+): ", re.MULTILINE)
_COMPILE_WITH_LINES, _OPTIMIZE_FULLY = {"action": 0, "debug_info": 1}, {"action": 2, "optimization": 2}
_WORKER = str(Path(__file__).with_name("slang_worker.py"))


class GenericError(CompileError):
    """An entry point was not given one type or value for each of its generic parameters."""


class CrashError(CompileError):
    """The worker died."""


class Output(NamedTuple):
    """What one run of a compiler gave. Only Slang has reflection."""

    spirv: bytes
    reflection: dict[str, Any]
    warnings: str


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
        self._worker: Popen[bytes] | None = None
        self.source, self.files = Path(), SourceFiles()  # what the jobs are about

    def open(self, language: str, flags: Sequence[str]) -> Output:
        """Check the source and list its entry points, generating no code."""
        own = [*_TARGET, *["-profile", f"spirv_1_{FLOOR}"] * ("-profile" not in flags), "-no-codegen"]
        return self._output(self._ask("open", ["-lang", language, str(self.source), *own, *flags]))

    def find_types(self, names: Iterable[str]) -> set[str]:
        """Those that are types in the open file."""
        return {name for name, is_found in self._ask("find", list(names)).items() if is_found}

    def generate(self, number: int, types: Sequence[str] = (), conformances: Sequence[Conformance] = ()) -> Output:
        """Compile the entry point at this place in the open file's reflection."""
        reply = self._ask("generate", number, list(map(str, types)), list(conformances))
        if (count := reply["generics"]) != len(types):
            raise GenericError(f"has {count} generic parameter{'s' * (count != 1)}, and {len(types)} types were given")
        if "conformance" in reply:
            raise CompileError("error: conformances: {} does not conform to {}".format(*reply["conformance"]))
        return self._output(reply)

    def compile_glsl(self, text: str, version: int = FLOOR) -> Output:
        """With the glslang that ships with Slang, to a minor version of SPIR-V."""
        data = text.encode(errors="replace")
        return self._output(self._ask("glslang", str(self.source), data, (1, version), _COMPILE_WITH_LINES))

    def functions(self, name: str | None) -> dict[str, Any]:
        """The "names" of the open file's own functions, and the "signature" of the one that has this name."""
        return dict(self._ask("functions", name))

    def describe(self, name: str) -> dict[str, Any]:
        """A type of the open file, as in a signature."""
        return dict(self._ask("describe", name))

    def optimize(self, spirv: bytes) -> bytes:
        """Inline every function, among other things."""
        return self._output(self._ask("glslang", "", spirv, (spirv[6], spirv[5]), _OPTIMIZE_FULLY)).spirv

    def validate(self, spirv: bytes) -> str | None:
        """The validator's complaint about `spirv`, if it has one."""
        reply = self._ask("validate", spirv)
        return reply["diagnostics"].decode(errors="replace").strip() if reply["failed"] else None

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            with suppress(OSError, ValueError):
                worker.communicate()

    def _output(self, reply: dict[str, Any]) -> Output:
        # Lead with the place, as editors and build tools expect.
        text = _DIAGNOSTIC.sub(r"\4: \1\2: \3", reply["diagnostics"].decode(errors="replace")).strip()
        text = _GLSL_DIAGNOSTIC.sub(lambda match: f"{match[2]}: {match[1].lower()}: ", text)
        if reply["failed"]:
            raise CompileError(_with_cause(text))
        return Output(reply.get("spirv", b""), _unwrapped(reply.get("reflection", {})), text)

    def _ask(self, *job: Any) -> Any:
        if self._worker is None:
            command = [sys.executable, "-I", "-S", _WORKER, str(library_path())]
            self._worker = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        worker, reply = self._worker, None
        assert worker.stdin
        assert worker.stdout
        with suppress(OSError, EOFError):
            while not isinstance(reply, dict):
                marshal.dump(job if reply is None else self.files.for_slang(reply), worker.stdin)
                worker.stdin.flush()
                reply = marshal.load(worker.stdout)
            return reply
        status = worker.wait()
        self.close()
        raise CrashError(f"{self.source}:1: error: the Slang compiler crashed on this file (exit status {status})")


def _with_cause(text: str) -> str:
    """Slang has no derivative of `%`, and only points at it."""
    found = re.search(r"internal compiler error\n.*\n *--> (.*:\d+):(\d+)\n.*\n *\d+ \| (.*)\n *\| ( *)\^", text)
    if found and found[3][len(found[4]) :].startswith("%"):
        return f"{found[1]}:{found[2]}: error: Slang cannot differentiate `%` of floats; use fmod"
    return text


def _unwrapped(node: Any) -> Any:
    """Reflection, with the buffer that each DiffBuffer or RWDiffBuffer holds in its place."""
    if not isinstance(node, dict):
        return list(map(_unwrapped, node)) if isinstance(node, list) else node
    if [each.get("name") for each in node.get("fields", ())] == ["hostrt_values"]:
        return node["fields"][0]["type"] | {"isDifferentiable": True}
    return {key: _unwrapped(each) for key, each in node.items()}
