"""Run in a new environment after each install: registers one volume to another with NumPy alone."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import voxlane

package = Path(voxlane.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()
assert (package / "torch/__init__.py").exists()
lister = ["otool", "-L"] if sys.platform == "darwin" else ["ldd"]
linked = subprocess.run(
    [*lister, voxlane._core.__file__], capture_output=True, text=True, check=True
)
assert "hwy" not in linked.stdout, linked.stdout

run = [Path(sys.executable).with_name("voxlane"), "run", "--report", sys.executable, "-c"]
subprocess.run([*run, "import sys; assert '_voxlane_routes' in sys.modules"], check=True)

places = np.indices((12, 12, 12), np.float32)
coarse = np.exp(-np.square(places - 5.5).sum(0) / 8)[None, None]
moving = voxlane.interpolate(coarse, scale_factor=2, mode="cubic")
fixed = np.roll(moving, (1, -2), (2, 4))

shift = np.zeros(3, np.float32)
options = {"coords": "displacement", "indexing": "ij"}
for _ in range(40):
    grid = np.broadcast_to(shift, (1, 24, 24, 24, 3))
    error = voxlane.grid_sample(moving, grid, **options) - fixed
    _, slope = voxlane.grid_sample_backward(error, moving, grid, input_grad=False, **options)
    shift -= 0.05 * slope.sum((0, 1, 2, 3))
np.testing.assert_allclose(shift, [-1, 0, 2], atol=0.01)

assert voxlane.max_pool(moving, 24) == moving.max()
assert voxlane.as_strided_copy(shift, [2], [2]).tolist() == shift[::2].tolist()
