"""Each Python under `voxlane run` imports this as it starts, since PYTHONPATH leads here first.

That may be a Python of any age, so this file keeps to the syntax that all of them have.
"""

# ruff: noqa: E402, F401, PTH120
# mypy: disable-error-code=import-not-found

import os
import sys

try:
    import _voxlane_routes
except SyntaxError:
    sys.stderr.write("voxlane: warning: " + sys.executable + " runs without voxlane: too old\n")

# Step aside for the sitecustomize that this one hides. If there is none, Python expects the error.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_alive = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing holds.
import sitecustomize
