"""Python runs this at start-up when `gpuagent --pytorch` has put its folder on PYTHONPATH.

It takes the folder off sys.path again, waits for `import torch`, and runs the sitecustomize that
it shadows. Every Python that the job starts runs it, so it imports nothing new, and uses only
syntax that old versions accept.
"""

import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "_clustertrace_hooks"


def watch_for_torch():
    # type: () -> None
    path = os.path.join(FOLDER, PACKAGE, "watch.py")
    scope = {"__name__": PACKAGE + ".watch", "__file__": path}
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec"), scope)
    scope["start"]()  # type: ignore[operator]


def run_hidden_sitecustomize():
    # type: () -> None
    """If there is none, the ImportError tells `site` so, as it would have without us."""
    ours = sys.modules.pop(__name__)  # noqa: F841 (Python 2 empties a module that nobody holds)
    __import__("sitecustomize")


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
if os.environ.get("CLUSTERTRACE_PYTORCH", "0") not in ("", "0") and sys.version_info >= (3, 8):
    try:
        watch_for_torch()
    except Exception as error:
        sys.stderr.write("warning: clustertrace cannot hook PyTorch: " + repr(error) + "\n")
run_hidden_sitecustomize()
