"""With DDPRUN_REPLACE_TORCHRUN set, ddprun_torchrun.pth imports this as Python starts, in ranks too.

It only watches imports, and loads the rest of the package once torch's launcher is called.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing takes longer than all else here
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any

RUN = "torch.distributed.run"
API = "torch.distributed.launcher.api"
# The names in the scripts that pip, uv and conda write for the command.
SCRIPT_NAMES = {RUN, "main", "sys", "argv", "exit", "re", "sub", "endswith", "removesuffix", "__name__", "__doc__"}


def is_torchrun_itself() -> bool:
    """Whether this Python has nothing to do but `torchrun` or `python -m torch.distributed.run`."""
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
    if frame.f_code.co_name == "_run_module_as_main":
        return frame.f_locals.get("mod_name") == RUN
    return (
        os.path.basename(frame.f_code.co_filename) == "torchrun" and {RUN} <= {*frame.f_code.co_names} <= SCRIPT_NAMES
    )


def redirect(module: Any, name: str) -> None:
    """Sends calls of the module's function to ours of that name, which is given torch's first."""
    import functools

    own = getattr(module, name)

    @functools.wraps(own)
    def redirected(*arguments: Any, **options: Any) -> Any:
        from . import calls

        return getattr(calls, name)(own, *arguments, **options)

    setattr(module, name, redirected)


class Loader:
    """Stands before the module's real loader until it has run."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.real
        self.real.exec_module(module)
        redirect(module, "run" if module.__name__ == RUN else "launch_agent")

    def get_code(self, name: str) -> CodeType:
        """runpy asks for this, and would run a second copy of the module."""
        source = f"from {name} import *\nif __name__ == '__main__': main()"
        return compile(source, "<ddprun>", "exec") if name == RUN else self.real.get_code(name)


class Finder:
    has_declined = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if self.has_declined:
            return None
        if name == "torch" and is_torchrun_itself():
            from . import calls

            calls.become_ddprun(sys.argv[1:])
            self.has_declined = True
        elif name in (RUN, API):
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec:
                    spec.loader = Loader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


sys.meta_path.insert(0, Finder())
