"""Installs the hooks when the program imports PyTorch. It imports nothing itself before that."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

PACKAGE = "_clustertrace_hooks"


class NotifyingLoader:
    def __init__(self, loader: "Any", then: "Callable[[], None]") -> None:
        self.loader, self.then = loader, then

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__spec__.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        self.then()


class Watcher:
    """A finder that calls `then` once the other finders have imported a given module."""

    def __init__(self, name: str, then: "Callable[[], None]") -> None:
        self.name, self.then, self.searching = name, then, False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self.name or self.searching:
            return None
        # Another finder may be just such a watcher, and ask us in turn.
        self.searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec: Any = next((spec for spec in specs if spec), None)
        finally:
            self.searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = NotifyingLoader(spec.loader, self.finish)
        return spec

    def finish(self) -> None:
        # It stays on sys.meta_path, which another thread may be iterating over.
        self.name = ""
        try:
            self.then()
        except Exception as error:
            sys.stderr.write(f"warning: clustertrace cannot hook PyTorch: {error!r}\n")


def after_import(name: str, then: "Callable[[], None]") -> None:
    watcher = Watcher(name, then)
    if name in sys.modules:
        watcher.finish()
    else:
        sys.meta_path.insert(0, watcher)


def install_hooks() -> None:
    import importlib.util

    path = os.path.join(os.path.dirname(__file__), "__init__.py")
    spec: Any = importlib.util.spec_from_file_location(PACKAGE, path)
    sys.modules[PACKAGE] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module(PACKAGE + ".install").install()


def hook_safetensors() -> None:
    if PACKAGE + ".checkpoints" in sys.modules:
        sys.modules[PACKAGE + ".checkpoints"].hook_safetensors()


def start() -> None:
    # It may be what first imports PyTorch, and is then only half done when the hooks are installed.
    after_import("safetensors.torch", hook_safetensors)
    after_import("torch", install_hooks)
