"""Reads what a batch is to do: from a folder, or from a manifest in YAML or JSON."""

from __future__ import annotations

import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import yaml

from tilewright.api.folder import not_ours
from tilewright.api.request import head_of, is_model, is_plan
from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.models import TORCH, format_of
from tilewright.program.frontends.source_text import decode, place_in, read_bytes
from tilewright.program.ir.ranges import Given, read_size
from tilewright.program.limits import Limits
from tilewright.program.spelling import suggestion

VERSION = 1
_MOST_ENTRIES = 10_000
_SEE = "See docs/guide/batches.md for the format."


@dataclass(frozen=True)
class Item:
    name: str
    path: Path
    dims: Given = field(default_factory=dict)
    shared_dims: Given = field(default_factory=dict)  # which it need not have
    inputs: Mapping[str, str] = field(default_factory=dict)
    function: str | None = None


def read_items(source: Path, limits: Limits) -> list[Item]:
    if source.is_dir():
        items = [Item(_stem(path.relative_to(source)), path) for path in not_ours(_files(source))]
    elif is_model(source) or source.suffix.lower() == ".py":
        items = [Item(source.stem, source)]
    else:
        items = _Manifest(source, limits).items()
    if not items:
        remedy = "Give a folder with models, .py or .json files, or a manifest that lists some."
        raise InputError("empty_batch", "there is nothing to optimize", remedy, Place(str(source)))
    return items


def _stem(path: Path) -> str:
    return path.with_suffix("").as_posix()


def _files(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are passed over."""
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        paths = (Path(root, name) for name in sorted(names) if not name.startswith((".", "__")))
        yield from filter(_is_subject, paths)


def _is_subject(path: Path) -> bool:
    """Of the JSON files, only graphs: models come with others, for tokenizers and settings."""
    if path.suffix.lower() == ".json":
        head = head_of(path)
        return b'"inputs"' in head and b'"version"' in head and not is_plan(path)
    # Loading a .pt2 file can run code, so it must be named.
    return (is_model(path) and format_of(path) != TORCH) or path.suffix.lower() == ".py"


class _Manifest:
    """Every scalar is read as the text that was typed, so `no`, `010` and `1.10` stay names."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self.path, self.limits = path, limits
        content = read_bytes(str(path), limits)
        self.text = decode(content, str(path), limits) if content.strip() else ""

    def items(self) -> list[Item]:
        root = self._root()
        if root is None:
            return []
        top = {"models": root}
        if not isinstance(root, yaml.SequenceNode):
            top = self._fields(root, "a manifest", ("version", "models", "dims"))
        if "version" in top and self._size(top["version"]) != VERSION:
            self._refuse(top["version"], "this version is unknown", f"Write version {VERSION}.")
        if not isinstance(models := top.get("models"), yaml.SequenceNode):
            self._refuse(models or root, "`models` must be a list", _SEE)
        shared, items = self._sizes(top.get("dims")), list[Item]()
        for node in models.value:
            items += itertools.islice(self._entries(node, shared), _MOST_ENTRIES + 1)
            self._require_few(node, len(items))
        return items

    def _root(self) -> yaml.Node | None:
        try:
            root: yaml.Node | None = yaml.compose(self._as_yaml(), yaml.BaseLoader)
        except RecursionError:
            raise self.limits.exceeded("nesting").at(Place(str(self.path))) from None
        except yaml.YAMLError as error:
            cause = getattr(error, "problem", None) or str(error).splitlines()[0]
            place = self._place(getattr(error, "problem_mark", None))
            remedy = "Correct it: a manifest is YAML or JSON."
            raise InputError("syntax_error", cause, remedy, place) from None
        return root

    def _as_yaml(self) -> str:
        """JSON is YAML, but for the tabs that it may be indented with."""
        try:
            json.loads(self.text)
        except ValueError:
            return self.text
        return self.text.replace("\t", " ")

    def _entries(self, node: yaml.Node, shared: list[dict[str, int | str]]) -> Iterator[Item]:
        given = {"path": node}
        if not isinstance(node, yaml.ScalarNode):
            given = self._fields(node, "an entry", ("path", "name", "dims", "inputs", "function"))
        if "path" not in given:
            self._refuse(node, "the entry has no `path`", "Say where its model is.")
        written = Path(self._text(given["path"]).replace("\\", "/"))
        name = self._text(given["name"]) if "name" in given else written.stem
        types = self._fields(given["inputs"], "`inputs`") if "inputs" in given else {}
        inputs = {argument: self._text(text) for argument, text in types.items()}
        function = self._text(given["function"]) if "function" in given else None
        own = self._sizes(given.get("dims"))
        self._require_few(node, len(own) * len(shared))
        cases = _distinct([(mine, ours | mine) for mine in own for ours in shared])
        varied = {n for _, dims in cases for n, size in dims.items() if cases[0][1].get(n) != size}
        for mine, dims in cases:
            suffix = "".join(f"-{n}{size}" for n, size in dims.items() if n in varied).replace(
                ":", "-"
            )
            spare = {n: size for n, size in dims.items() if n not in mine}
            path = self.path.parent / os.path.expanduser(written)
            yield Item(name + suffix, path, mine, spare, inputs, function)

    def _sizes(self, node: yaml.Node | None) -> list[dict[str, int | str]]:
        """A list of sizes makes one case each. So does a list of mappings."""
        if node is None:
            return [{}]
        cases: list[dict[str, int | str]] = []
        for part in self._several(node):
            sizes = self._fields(part, "`dims`")
            options = [list(map(self._size, self._several(value))) for value in sizes.values()]
            self._require_few(part, len(cases) + math.prod(map(len, options)))
            cases += (dict(zip(sizes, case, strict=True)) for case in itertools.product(*options))
        return cases

    def _several(self, node: yaml.Node) -> list[yaml.Node]:
        if isinstance(node, yaml.SequenceNode) and not node.value:
            self._refuse(node, "the list is empty", "Give at least one size.")
        return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]

    def _size(self, node: yaml.Node) -> int | str:
        text = self._text(node).removesuffix(".0")
        if ":" in text:
            try:
                read_size("a size", text)
            except InputError as error:
                self._refuse(node, error.cause, error.remedy)
            return text
        if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text)):
            self._refuse(node, "a size must be a whole number, 1 or more", "Write it as in 128.")
        return int(text)

    def _fields(
        self, node: yaml.Node, what: str, known: tuple[str, ...] = ()
    ) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            self._refuse(node, f"{what} must be a mapping of names to values", _SEE)
        found: dict[str, yaml.Node] = {}
        for key, value in node.value:
            if (name := self._text(key)) in found:
                self._refuse(key, f"`{name}` is given twice", "Give it once.")
            if known and name not in known:
                remedy = f"{suggestion(name, known)}Use {', '.join(known)}."
                self._refuse(key, f"{what} has no field `{name[:60]}`", remedy)
            found[name] = value
        return {name: value for name, value in found.items() if not (known and _is_null(value))}

    def _text(self, node: yaml.Node) -> str:
        if not (isinstance(node, yaml.ScalarNode) and node.value) or "\0" in node.value:
            self._refuse(node, "a single value is expected here", _SEE)
        # JSON writes a character beyond 16 bits as two halves, which YAML does not join.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _require_few(self, node: yaml.Node, count: int) -> None:
        if count > _MOST_ENTRIES:
            self._refuse(node, f"this makes over {_MOST_ENTRIES:,} entries", "Split the batch.")

    def _refuse(self, node: yaml.Node, cause: str, remedy: str) -> NoReturn:
        raise InputError("bad_manifest", cause, remedy, self._place(node.start_mark))

    def _place(self, mark: Any) -> Place:
        lines = self.text.split("\n")
        if mark is None or mark.line >= len(lines):
            return Place(str(self.path))
        return place_in(str(self.path), mark.line + 1, lines[mark.line], mark.column + 1)


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


_Case = tuple[dict[str, int | str], dict[str, int | str]]


def _distinct(cases: list[_Case]) -> list[_Case]:
    return list({frozenset(case[1].items()): case for case in cases}.values())
