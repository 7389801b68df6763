"""Reads the job's script for what it does before importing a module: with preloading, that would come after.

Part of preload_server.py, which says how it runs.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Native libraries read these when CUDA, a process group or a tokenizer starts, not as they load.
READ_AFTER_IMPORT = (
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_LAUNCH_BLOCKING"),
    *("CUBLAS_WORKSPACE_CONFIG", "NCCL_", "GLOO_", "MASTER_", "TOKENIZERS_PARALLELISM", "WANDB_"),
    "PYTORCH_NVML_BASED_CUDA_CHECK",
)
STANDARD_LIBRARY = os.path.dirname(os.__file__)


def is_installed(path: str) -> bool:
    return "/site-packages" in path or "/dist-packages" in path


def is_standard(path: str) -> bool:
    return path.startswith(("<frozen", STANDARD_LIBRARY)) and not is_installed(path)


def is_jobs_own(path: str) -> bool:
    return not is_installed(path) and not is_standard(path)


def own_sources(module: str, folders: list[str]) -> list[str]:
    """The job's own files that importing `module` runs, outermost first."""
    parts = module.split(".")
    for folder in filter(is_jobs_own, folders):
        stems = [os.path.join(folder, *parts[:count]) for count in range(1, len(parts) + 1)]
        found = [stem + end for stem in stems for end in ("/__init__.py", ".py") if os.path.isfile(stem + end)]
        if found:
            return found
    return []


def parse_file(path: str) -> Any:
    """None if it cannot be read, which the rank will say."""
    import _ast
    import warnings

    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return compile(file.read(), path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def children_of(node: Any) -> list[Any]:
    values = (getattr(node, field, None) for field in node._fields)
    children = (child for value in values for child in (value if isinstance(value, list) else [value]))
    return [child for child in children if hasattr(child, "_fields")]


class Prelude:
    """What the script, and the job's own modules that it imports, may do before `module` is first imported.

    Whatever stands earlier in the text counts, whether or not it would run. With no module, all of the text does.
    """

    def __init__(self, module: str, is_module: bool, target: str) -> None:
        self.variables: list[str] = []  # "" for one whose name is computed
        self.moves_search_path = False
        self.seeds = False
        self.imports_module = False
        self.patches = False  # something that it has imported
        self.makes_optimizer = False
        self.packages: set[str] = set()  # imported outside functions
        self._imported_names: set[str] = set()
        self._module = module if module and own_sources(module, sys.path) else module.partition(".")[0]
        self._read_files: set[str] = set()
        for path in own_sources(target + ".__main__", sys.path) if is_module else [target]:
            self._read(path, in_function=False)

    def _read(self, path: str, in_function: bool) -> None:
        tree = None if path in self._read_files else parse_file(path)
        self._read_files.add(path)
        pending: list[tuple[Any, bool]] = [] if tree is None else [(tree, in_function)]
        while pending and not self.imports_module:
            node, in_function = pending.pop()
            self._visit(node, path, in_function)
            in_function = in_function or type(node).__name__ in ("FunctionDef", "AsyncFunctionDef")
            pending += [(child, in_function) for child in reversed(children_of(node))]

    def _visit(self, node: Any, path: str, in_function: bool) -> None:
        kind = type(node).__name__
        if kind == "alias":
            self._imported_names.add(node.asname or node.name.partition(".")[0])
        elif kind == "Import":
            self._follow([alias.name for alias in node.names], sys.path, in_function)
        elif kind == "ImportFrom":
            package = os.path.normpath(os.path.join(path, *[".."] * node.level))
            names = [".".join(filter(None, (node.module, alias.name))) for alias in node.names]
            self._follow(names, [package] if node.level else sys.path, in_function)
        elif kind == "Assign":
            for target in node.targets:
                self._assign(target, node.value)
        elif kind == "AugAssign":
            self._assign(node.target, None)
        elif kind == "Delete":
            for target in node.targets:
                self._assign(target, None)
        elif kind == "Call":
            self._call(dotted_name(node.func), [*map(text_of, node.args), None, None])

    def _follow(self, names: list[str], folders: list[str], in_function: bool) -> None:
        for name in names:
            self.makes_optimizer |= name.startswith("torch.optim")
            if folders is sys.path and not in_function:
                self.packages.add(name.partition(".")[0])
            if folders is sys.path and not in_function and (name + ".").startswith(self._module + "."):
                self.imports_module = True
            for path in own_sources(name, folders):
                self._read(path, in_function)

    def _assign(self, target: Any, value: Any) -> None:
        is_item = type(target).__name__ == "Subscript"
        name = dotted_name(target.value if is_item else target)
        if name.endswith("environ"):
            self._set(text_of(target.slice) if is_item else None, text_of(value))
        elif is_item or "." in name:
            self.patches |= name.partition(".")[0] in self._imported_names and not name.startswith("torch.backends.")
        self.moves_search_path |= name == "sys.path"

    def _call(self, function: str, arguments: list[str | None]) -> None:
        if function.endswith("environ.setdefault"):
            self._set(arguments[0], os.environ.get(arguments[0] or ""))
        elif function.endswith("putenv"):
            self._set(arguments[0], arguments[1])
        elif function.endswith("environ.pop"):
            if arguments[0] is None or arguments[0] in os.environ:
                self._set(arguments[0], None)
        elif function.endswith(("environ.update", "load_dotenv")):
            self._set(None, None)
        self.moves_search_path |= function in ("sys.path.insert", "os.chdir")
        self.patches |= function.rpartition(".")[2] in ("setattr", "patch", "exec")
        self.makes_optimizer |= function.startswith("torch.optim.")
        self.seeds |= "seed" in function.rpartition(".")[2]

    def _set(self, name: str | None, value: str | None) -> None:
        if name is None or value is None or os.environ.get(name) != value:
            self.variables.append(name or "")


def dotted_name(node: Any) -> str:
    if type(node).__name__ == "Attribute":
        return f"{dotted_name(node.value)}.{node.attr}"
    return str(getattr(node, "id", ""))


def text_of(node: Any) -> str | None:
    """The value of a string literal. Before Python 3.9 a subscript wraps it, and before 3.8 it is named `s`."""
    if type(node).__name__ == "Index":
        node = node.value
    value = vars(node).get("value", vars(node).get("s")) if node is not None else None
    return value if isinstance(value, str) else None
