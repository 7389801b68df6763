"""--preload auto: follows the script's text as it would run, and makes its imports, until it does what one could see.

Part of preload_server.py, which says how it runs. Nothing of the script itself is run. What is not known to be
harmless ends the search.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from preload_imports import Imports
    from preload_script import (
        READ_AFTER_IMPORT,
        STANDARD_LIBRARY,
        Prelude,
        children_of,
        dotted_name,
        own_sources,
        parse_file,
        text_of,
    )
    from preload_watch import KNOWN_PACKAGES

# Calls that change nothing which an import could see. One that ends in a dot stands for all that begin so.
HARMLESS_CALLS = (
    *("print", "int", "float", "str", "bool", "len", "list", "tuple", "dict", "set", "frozenset", "range", "min"),
    *("max", "sum", "abs", "round", "sorted", "repr", "isinstance", "property", "staticmethod", "classmethod"),
    *("os.getenv", "os.environ.get", "os.getcwd", "os.getpid", "os.cpu_count", "os.urandom", "os.path.", "math."),
    *(
        "pathlib.Path",
        "time.",
        "datetime.",
        "uuid.",
        "secrets.",
        "socket.gethostname",
        "threading.Lock",
        "re.",
        "json.loads",
    ),
    *("typing.", "dataclasses.", "collections.", "enum.", "abc.", "functools.", "contextlib.contextmanager"),
    *("argparse.ArgumentParser", "logging.getLogger", "torch.device", "torch.no_grad", "torch.inference_mode"),
    *("transformers.utils.check_min_version", "transformers.utils.versions.require_version"),
    *("transformers.utils.logging.get_logger", "transformers.logging.get_logger", "accelerate.logging.get_logger"),
    "torch.distributed.elastic.multiprocessing.errors.record",
)
HARMLESS_METHODS = (
    *("get", "split", "strip", "lower", "upper", "join", "format", "startswith", "endswith", "hex", "keys", "items"),
    *("resolve", "absolute", "exists", "read", "read_text", "add_argument", "parse_args", "parse_known_args"),
)
MOST_NESTED_CALLS = 8


class Visible(Exception):
    """A later import could see this, or it is not known what comes next."""


class Missing(Visible):
    """An import raised ImportError."""


class Returned(Exception):
    pass


class Scope:
    def __init__(self, path: str, package: str, is_main: bool) -> None:
        self.path, self.package, self.is_main = path, package, is_main
        # What each name stands for: something imported, by its dotted name; a function's node; or None for a value.
        self.names: dict[str, Any] = {}
        self.is_certain = True  # that this code runs
        self.depth = 0

    def inner(self) -> Scope:
        scope = Scope(self.path, self.package, self.is_main)
        scope.names, scope.is_certain, scope.depth = dict(self.names), self.is_certain, self.depth + 1
        return scope

    def origin(self, node: Any) -> str | None:
        """As "os.path.join" for `path.join`, or "print". None for what the script has made itself."""
        first, dot, rest = dotted_name(node).partition(".")
        known = self.names.get(first, first)
        return known + dot + rest if first and isinstance(known, str) else None


def is_in_standard_library(module: str) -> bool:
    top = module.partition(".")[0]
    places = (f"{STANDARD_LIBRARY}/{top}.py", f"{STANDARD_LIBRARY}/{top}/__init__.py")
    is_listed = top in getattr(sys, "stdlib_module_names", sys.builtin_module_names) or any(map(os.path.exists, places))
    return is_listed and not own_sources(top, sys.path)


def is_lazy(module: Any, name: str) -> bool:
    if not isinstance(module, type(sys)) or name in vars(module):
        return False
    return "__getattr__" in vars(module) or hasattr(type(module), "__getattr__")


class AutoImports:
    def __init__(self, imports: Imports, leave_out: Callable[[str, str], None]) -> None:
        self._imports, self._leave_out = imports, leave_out
        self._variables: list[str] = []  # set by code that has not run here
        self._has_extended_path = False
        self._passed: list[str] = []  # modules that the ranks import, after some that should come later
        self._refused = {"__main__"}
        self._is_blocked = False  # by a module that cannot be passed
        self._in_progress: list[str] = []
        self._lazy_names: set[str] = set()
        self._place = ""

    def follow(self, is_module: bool, target: str) -> str:
        """Returns where the search ended."""
        scope, tree = Scope(target, "", is_main=True), None
        try:
            if is_module:
                scope = self._find_main(target)
            tree = parse_file(scope.path)
            if tree is None:
                return "its start"
            self._statements(tree.body, scope)
            return "its end"
        except (Visible, RecursionError):
            place = self._place or "its start"
        if tree is not None and not self._is_blocked:
            self._add_later_uses(tree, scope, Prelude("", is_module, target))
        return place

    def _find_main(self, target: str) -> Scope:
        for name in (f"{target}.__main__", target):
            stem = name.replace(".", "/")
            for path in (os.path.join(folder, stem + ".py") for folder in sys.path):
                if os.path.isfile(path):
                    scope = Scope(path, name.rpartition(".")[0], is_main=True)
                    if scope.package:
                        self._import(scope.package, scope)
                    return scope
        raise Visible

    def _add_later_uses(self, tree: Any, scope: Scope, whole: Prelude) -> None:
        """The lazy parts of known packages see nothing of a script but its variables, search path and patches."""
        is_plain = all(name.startswith(READ_AFTER_IMPORT) for name in whole.variables)
        if (
            not is_plain
            or whole.moves_search_path
            or whole.patches
            or not whole.packages <= {*sys.modules, *self._passed}
        ):
            return
        self._variables += whole.variables
        self._leave_out = lambda name, reason: None  # the script may never get there
        scope.is_certain = True
        uses = ["torch._dynamo"] if whole.makes_optimizer else []  # which imports that, for a second or more
        pending = [tree]
        while pending:
            node = pending.pop()
            pending += children_of(node)
            uses.append((scope.origin(node) or "") if type(node).__name__ == "Attribute" else "")
        for origin in uses:
            try:
                if origin.partition(".")[0] in KNOWN_PACKAGES and not self._is_blocked:
                    self._use(origin, scope)
            except Visible:
                continue

    # Imports.

    def _import(self, module: str, scope: Scope) -> None:
        if module == "__main__":  # which is empty here
            self._passed.append(module)
            return
        parts = module.split(".")
        for name in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
            if name in self._in_progress:
                self._passed.append(name)  # importing those in between would run the circle from another point
            if name in sys.modules or name in self._in_progress:
                continue
            if name in self._passed:
                self._passed.append(name)
                continue
            is_standard = is_in_standard_library(name)
            if is_standard and not scope.is_certain:
                return
            if not scope.is_certain or (self._has_extended_path and not is_standard and parts[0] not in KNOWN_PACKAGES):
                raise Visible
            if own_sources(name, sys.path):
                self._import_own(name)
            elif name.rpartition(".")[0] in self._passed:
                self._passed.append(name)
            else:
                self._load(name, lambda name=name: __import__(name))  # type: ignore[misc]

    def _import_own(self, name: str) -> None:
        """Its imports come first, so that they are kept if it has to be left out."""
        path = own_sources(name, sys.path)[-1]
        is_package = path.endswith("/" + name.replace(".", "/") + "/__init__.py")
        tree = parse_file(path) if is_package or path.endswith("/" + name.replace(".", "/") + ".py") else None
        before = list(self._variables), self._has_extended_path
        passed, stop = len(self._passed), None
        self._in_progress.append(name)
        try:
            if tree is None:
                raise Visible  # such as an extension
            self._statements(tree.body, Scope(path, name if is_package else name.rpartition(".")[0], is_main=False))
        except Visible as visible:
            stop = visible
        self._in_progress.pop()
        # Those that only waited for this module are imported with it.
        waited = [each for each in self._passed[passed:] if each not in self._refused and each not in self._in_progress]
        parent = name.rpartition(".")[0]
        if len(waited) == len(self._passed) - passed and (not parent or parent in sys.modules):
            refusal = self._imports.add(name, lambda: __import__(name), before[0], passed == 0, is_own=True)
            if refusal is None:
                del self._passed[passed:]
                self._variables, self._has_extended_path = before
                return
            if refusal.is_missing:
                raise Missing if stop is None or isinstance(stop, Missing) else stop
            self._refused.add(name)
            self._leave_out(name, refusal.reason)
        self._passed.append(name)
        if stop is not None:
            self._is_blocked |= not self._in_progress
            raise Visible

    def _load(self, name: str, load: Callable[[], object]) -> None:
        is_own = bool(own_sources(name, sys.path))
        refusal = self._imports.add(name, load, self._variables, not self._passed, is_own)
        if refusal is None:
            return
        if refusal.is_missing and refusal.can_be_passed and not refusal.variables:
            raise Missing
        self._leave_out(name, refusal.reason)
        self._imports.add_dependencies(refusal, self._variables)
        self._variables = self._variables + refusal.variables
        self._passed.append(name)
        self._refused.add(name)
        if not refusal.can_be_passed:
            self._is_blocked = True
            raise Visible

    def _import_from(self, module: str, name: str, scope: Scope) -> None:
        full = f"{module}.{name}"
        if module not in sys.modules:
            if len(own_sources(full, sys.path)) > len(own_sources(module, sys.path)):
                self._import(full, scope)
        elif module != "__main__" and name not in vars(sys.modules[module]) and full not in self._lazy_names:
            if len(own_sources(full, sys.path)) > len(own_sources(module, sys.path)):
                return self._import(full, scope)
            if not scope.is_certain:
                raise Visible
            self._lazy_names.add(full)
            self._load(full, lambda: exec(f"from {module} import {name}", {}))
        return None

    def _use(self, origin: str, scope: Scope) -> None:
        """Reading an attribute of a module may import it."""
        path, *names = origin.split(".")
        value: Any = sys.modules.get(path)
        for name in names:
            if scope.is_certain and is_lazy(value, name):
                self._import_from(value.__name__, name, scope)
            if not isinstance(value, type(sys)):
                return
            value = vars(value).get(name)

    # Statements.

    def _statements(self, body: list[Any], scope: Scope) -> None:
        for node in body:
            self._place = f"line {node.lineno} of {scope.path}"
            kind = type(node).__name__
            if kind in ("Expr", "Assert", "Pass", "Global") or (kind == "Raise" and not scope.is_certain):
                for child in children_of(node) if kind != "Raise" else ():
                    self._evaluate(child, scope)
            elif hasattr(self, f"_on_{kind.lower()}"):
                getattr(self, f"_on_{kind.lower()}")(node, scope)
            else:
                raise Visible

    def _on_import(self, node: Any, scope: Scope) -> None:
        for alias in node.names:
            self._import(alias.name, scope)
            top = alias.name.partition(".")[0]
            scope.names[alias.asname or top] = alias.name if alias.asname else top

    def _on_importfrom(self, node: Any, scope: Scope) -> None:
        if node.level and not scope.package:
            raise Visible
        base = scope.package.rsplit(".", node.level - 1)[0] if node.level else None
        module = ".".join(filter(None, (base, node.module)))
        self._import(module, scope)
        lazy = [alias.name for alias in node.names if is_lazy(sys.modules.get(module), alias.name)]
        if len(lazy) > 1 and scope.is_certain and not own_sources(module, sys.path):
            # One fork serves them all, unless one is unsafe.
            statement = f"from {module} import {', '.join(lazy)}"
            if not self._imports.add(module, lambda: exec(statement, {}), self._variables, not self._passed, False):
                self._lazy_names.update(f"{module}.{name}" for name in lazy)
        for alias in node.names:
            self._import_from(module, alias.name, scope)
            scope.names[alias.asname or alias.name] = f"{module}.{alias.name}"

    def _on_functiondef(self, node: Any, scope: Scope) -> None:
        self._decorate(node, scope)
        for default in filter(None, (*node.args.defaults, *node.args.kw_defaults)):
            self._evaluate(default, scope)
        runs_as_written = type(node).__name__ == "FunctionDef" and not node.decorator_list and scope.is_certain
        scope.names[node.name] = node if runs_as_written else None

    _on_asyncfunctiondef = _on_functiondef

    def _on_classdef(self, node: Any, scope: Scope) -> None:
        for base in (*node.bases, *node.keywords):
            self._evaluate(base, scope)
            # Making a subclass may enter it in a list, as for plug-ins.
            origin = scope.origin(base) or ""
            is_known = origin.partition(".")[0] in KNOWN_PACKAGES or "." not in origin or is_in_standard_library(origin)
            if not is_known or type(base).__name__ == "keyword":
                raise Visible
        self._statements(node.body, scope.inner())
        self._decorate(node, scope)
        scope.names[node.name] = None

    def _decorate(self, node: Any, scope: Scope) -> None:
        for decorator in node.decorator_list:
            self._evaluate(decorator, scope)
            if type(decorator).__name__ != "Call" and not self._is_harmless(decorator, scope):
                raise Visible

    def _on_assign(self, node: Any, scope: Scope) -> None:
        if node.value is not None:
            self._evaluate(node.value, scope)
            for target in getattr(node, "targets", None) or [node.target]:
                self._assign(target, node.value, scope)

    _on_annassign = _on_assign

    def _assign(self, target: Any, value: Any, scope: Scope) -> None:
        kind = type(target).__name__
        if kind == "Name":
            scope.names[target.id] = scope.origin(value)
        elif kind in ("Tuple", "List"):
            for element in target.elts:
                self._assign(element, None, scope)
        elif kind == "Subscript" and scope.origin(target.value) == "os.environ":
            self._set(text_of(target.slice), text_of(value))
        else:
            raise Visible

    def _set(self, name: str | None, value: str | None) -> None:
        if name is not None and value is not None and os.environ.get(name) == value:
            return
        if name is None or not name.startswith(READ_AFTER_IMPORT):
            raise Visible
        self._variables = [*self._variables, name]

    def _on_if(self, node: Any, scope: Scope) -> None:
        sides = [node.test.left, *node.test.comparators] if type(node.test).__name__ == "Compare" else []
        words = {dotted_name(side) or text_of(side) for side in sides}
        if words == {"__name__", "__main__"} and type(node.test.ops[0]).__name__ == "Eq":
            return self._statements(node.body if scope.is_main else node.orelse, scope)
        if dotted_name(node.test).endswith("TYPE_CHECKING"):
            return self._statements(node.orelse, scope)
        self._evaluate(node.test, scope)
        return self._perhaps(scope, lambda: self._statements(node.body + node.orelse, scope))

    def _perhaps(self, scope: Scope, follow: Callable[[], object]) -> None:
        was_certain, scope.is_certain = scope.is_certain, False
        follow()
        scope.is_certain = was_certain

    def _on_try(self, node: Any, scope: Scope) -> None:
        passed = len(self._passed)
        try:
            self._statements(node.body, scope)
        except Missing:
            catches = ("", "ImportError", "ModuleNotFoundError", "Exception")
            for handler in node.handlers:
                if any(dotted_name(each) in catches for each in getattr(handler.type, "elts", [handler.type])):
                    return self._statements(handler.body + node.finalbody, scope)
            raise
        if len(self._passed) == passed and all(type(each).__name__.startswith("Import") for each in node.body):
            return self._statements(node.orelse + node.finalbody, scope)
        branches = [each for handler in node.handlers for each in handler.body] + node.orelse
        self._perhaps(scope, lambda: self._statements(branches, scope))
        return self._statements(node.finalbody, scope)

    def _on_return(self, node: Any, scope: Scope) -> None:
        if node.value is not None:
            self._evaluate(node.value, scope)
        raise Returned if scope.is_certain else Visible

    # Expressions.

    def _evaluate(self, node: Any, scope: Scope) -> None:
        kind = type(node).__name__
        if kind in ("Yield", "YieldFrom", "Await", "NamedExpr"):
            raise Visible
        if kind == "Attribute" and scope.origin(node) is not None:
            self._use(scope.origin(node) or "", scope)
        elif kind in ("BoolOp", "IfExp", "ListComp", "SetComp", "DictComp", "GeneratorExp", "Lambda"):
            self._perhaps(scope, lambda: [self._evaluate(child, scope) for child in children_of(node)])  # type: ignore[func-returns-value]
        else:
            for child in children_of(node):
                self._evaluate(child, scope)
        if kind == "Call":
            self._call(node, scope)

    def _call(self, node: Any, scope: Scope) -> None:
        origin = scope.origin(node.func)
        first, second, *_ = [*map(text_of, node.args), None, None]
        if origin == "os.environ.setdefault":
            self._set(first, os.environ.get(first or ""))
        elif origin == "sys.path.append":
            self._has_extended_path = True  # which hides nothing that is installed
        elif origin == "threading.Thread" or (origin is None and self._is_thread(node.func, scope)):
            for target in (each.value for each in node.keywords if each.arg == "target"):
                self._perhaps(scope, lambda target=target: self._invoke(target, scope))  # type: ignore[misc]
        elif origin == "open" and not node.keywords and (len(node.args) == 1 or second in ("r", "rb")):
            return
        else:
            self._invoke(node.func, scope)

    def _is_thread(self, method: Any, scope: Scope) -> bool:
        """`Thread(...).start`, whose target has been looked at."""
        maker = getattr(getattr(method, "value", None), "func", None)
        return getattr(method, "attr", None) == "start" and scope.origin(maker) == "threading.Thread"

    def _invoke(self, node: Any, scope: Scope) -> None:
        function: Any = scope.names.get(dotted_name(node))
        if type(function).__name__ != "FunctionDef" or scope.depth >= MOST_NESTED_CALLS:
            if not self._is_harmless(node, scope):
                raise Visible
            return
        scope = scope.inner()
        scope.names.update({each.arg: None for each in children_of(function.args) if type(each).__name__ == "arg"})
        try:
            self._statements(function.body, scope)
        except Returned:
            return

    def _is_harmless(self, function: Any, scope: Scope) -> bool:
        origin = scope.origin(function)
        if origin is None:
            return getattr(function, "attr", None) in HARMLESS_METHODS
        if origin.startswith("random."):
            self._passed.append("random")  # so no later import may seed
            return not self._imports.has_seeded and origin not in ("random.seed", "random.setstate")
        return any(origin.startswith(each) if each.endswith(".") else origin == each for each in HARMLESS_CALLS)
