"""What a user may hand over as a model: a formula or a program, as text, a file or a tree."""

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from qvrc import files
from qvrc.errors import QvrcError

if TYPE_CHECKING:
    from qvrc.qvr.tree import Module

_PROGRAM_LINE = re.compile(r"^program[ \t]+\w+[ \t]*[:(]", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    text: str
    origin: str
    is_program: bool
    path: files.PathLike | None = None  # where the text was read

    @property
    def files(self) -> list[files.PathLike]:
        """Its own file, and any text quoted in a formula, which may be the file of a marker."""
        quoted = [] if self.is_program else re.findall(r"""(["'])([^"']*)\1""", self.text)
        return ([self.path] if self.path else []) + [text for _, text in quoted]


def read_formula(spec: str | Source) -> Source:
    """A formula given as its text or as `@FILE`."""
    if isinstance(spec, Source):
        return spec
    if spec.startswith("@") and not spec.startswith("@formula("):
        return Source(files.read_text(spec[1:]), files.origin(spec[1:]), False, spec[1:])
    return Source(spec, "formula", False)


def read_program(path: files.PathLike) -> Source:
    return Source(files.read_text(path), files.origin(path), True, path)


def read_model(model: files.PathLike | Module | Source) -> Source:
    """A program (its path, "-", its text or its tree) or a formula."""
    if isinstance(model, Source):
        return model
    if isinstance(model, str):
        if _PROGRAM_LINE.search(model):
            return Source(model, "<string>", True)
        return read_formula(model) if _is_formula(model) else read_program(model)
    if isinstance(model, os.PathLike):
        return read_program(model)

    from qvrc.qvr import printer, tree

    if not isinstance(model, tree.Module):
        hint = "give a formula, a QVR program or the path of one"
        raise QvrcError(f"a {type(model).__name__} is not a model", hint=hint)
    return Source(printer.module_to_source(model), "<module>", True)


def _is_formula(text: str) -> bool:
    if text.startswith("@"):
        return True
    return bool(re.search(r"[~(\s]", text)) and not (text.endswith(".qvr") or os.path.exists(text))
