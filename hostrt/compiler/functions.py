"""The source of a `hostrt.function`: its signature, and the kernels that are written around it."""

import os
import re
from pathlib import Path
from typing import Any

from hostrt.compiler.build import compile_piece
from hostrt.compiler.frontend.slang import Slang
from hostrt.compiler.frontend.text import SourceFiles
from hostrt.compiler.gradients.source import Source
from hostrt.compiler.problem import place_at, without_comments
from hostrt.compiler.sources import LANGUAGES, SourceTree
from hostrt.compiler.unit import Unit
from hostrt.errors import ArgumentError, CompileError, KernelNotFoundError, suggest, type_name
from hostrt.registry import Kernel

Json = dict[str, Any]


class FunctionSource:
    """The arguments are those of `hostrt.function`. A file is read once, so all its kernels are of one text."""

    def __init__(self, source: object, name: object, include: object, defines: object) -> None:
        if not isinstance(source, str | os.PathLike):
            raise ArgumentError(f"function: source must be Slang text or a file's path, got {type_name(source)}")
        if not isinstance(name, str | None):
            raise ArgumentError(f"function: name must be a function's name, got {name!r}")
        if isinstance(source, str) and not re.fullmatch(r"[^;{\n]+", source):
            self._tree, self._path, self._text = SourceTree(".", include, defines), Path("<text>"), source
        else:
            self._tree = SourceTree(source, include, defines)
            self._path, text = self._tree.source, SourceFiles().text(self._tree.source)
            if text is None or LANGUAGES.get(self._path.suffix.lower(), "hlsl") != "hlsl":
                raise ArgumentError(f"function: source must be a file of Slang or HLSL, got {os.fspath(source)!r}")
            self._text = text
        found = self._described(name)
        self.name: str = found["name"]
        self.signature: Json = found["signature"]
        self.warnings: list[str] = found["warnings"]
        self.has_loops: bool = found["has_loops"]

    def specialized(self, name: str) -> Json | None:
        """The signature of a name such as `blend<half>`, or None if the function does not take those types."""
        try:
            return dict(self._described(name)["signature"])
        except KernelNotFoundError:
            return None

    def check_differentiable(self) -> None:
        def job(slang: Slang) -> tuple[Unit, None]:
            Source((unit := self._unit(slang, self._text)).own_texts).check_calls(self._bare_name)
            return unit, None

        compile_piece(self._tree, (self._path, self._text, "differentiable", self._bare_name), job)

    def kernels(self, appendix: str, entry_point: str, forward: Kernel | None = None) -> list[Kernel]:
        """Of an entry point that is appended to the text. An error in the appendix is given the function's place.

        One that takes the derivative of a function with resources needs the `forward` kernel, and has variants.
        """

        def job(slang: Slang) -> tuple[Unit, None]:
            unit = self._unit(slang, f"{self._text}\n\n{appendix}")
            if forward:
                unit.add_backward(unit.pick(entry_point), forward, self._bare_name)
            else:
                unit.add_kernel(unit.pick(entry_point))
            return unit, None

        def placed(match: re.Match[str]) -> str:
            return match[0] if int(match[1]) <= len(self._text.splitlines()) else self.place

        try:
            return compile_piece(self._tree, (self._path, self._text, appendix, bool(forward)), job)[0]
        except CompileError as error:
            message = re.sub(rf"{re.escape(str(self._path))}:(\d+)(:\d+)?", placed, str(error))
            raise CompileError(message.replace(entry_point, self.name)) from None

    @property
    def place(self) -> str:
        """The file and line of the function. Reflection has none, so they come from the text."""
        bare, code = self._bare_name, without_comments(self._text)
        found = re.search(rf"(?<!return)\s{re.escape(bare)}\s*(<[^;{{]*>\s*)?\([^;]*\{{", code)
        return place_at(self._path, code, found.start() + 1 if found else 0)

    @property
    def _bare_name(self) -> str:
        return re.split("::|[.]", self.name.partition("<")[0])[-1]

    def _unit(self, slang: Slang, text: str) -> Unit:
        return Unit(slang, self._path, self._path.name, "slang", self._tree, text)

    def _described(self, name: str | None) -> Any:
        def job(slang: Slang) -> tuple[Unit, Json]:
            unit = self._unit(slang, self._text)
            entry_points = [function for function, _ in unit.entry_points.values()]
            names = [each for each in dict.fromkeys(slang.functions(None)["names"]) if each not in entry_points]
            if name is None and not names:
                raise CompileError(f"{self._path}:1: error: no function but for entry points, which are for `kernel`")
            if name is None and len(names) > 1:
                raise ArgumentError(f"function: name must pick one of the functions {', '.join(names)}, got None")
            own = names[0] if name is None else name
            signature = slang.functions(own)["signature"] if re.fullmatch(r"[\w:.]+(<[\w\s,<>:.-]+>)?", own) else None
            if signature is None:
                raise KernelNotFoundError(
                    f"function: no function is named {own!r}; there are {', '.join(names)}.{suggest(own, names)}"
                )
            if "is_overloaded" in signature:
                raise ArgumentError(f"function: {own!r} is overloaded; call it from a function with a name of its own")
            texts = (text for path, text in unit.files.texts.items() if path.parent != self._tree.search_paths[-1])
            has_loops = any(re.search(r"\b(for|while)\b", without_comments(each)) for each in texts)
            return unit, {"name": own, "signature": signature, "warnings": unit.warnings, "has_loops": has_loops}

        return compile_piece(self._tree, (self._path, self._text, [name]), job)[1]
