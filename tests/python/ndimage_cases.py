"""What the tests of `voxlane.ndimage` share."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import voxlane

#: A call of each function of module `m`, whose result has the shape of the image `x`.
CALLS = {
    "map_coordinates": lambda m, x, **o: m.map_coordinates(x, np.indices(x.shape) * 0.9, **o),
    "affine_transform": lambda m, x, **o: m.affine_transform(x, [[1, 0.1], [0.1, 1]], order=1, **o),
    "shift": lambda m, x, **o: m.shift(x, 1.3, order=0, **o),
    "zoom": lambda m, x, **o: m.zoom(x, 1.01, **o),
    "rotate": lambda m, x, **o: m.rotate(x, 20, reshape=False, **o),
    "spline_filter": lambda m, x, output=float: m.spline_filter(x, output=output),
    "spline_filter1d": lambda m, x, output=float: m.spline_filter1d(x, output=output),
    "gaussian_filter": lambda m, x, **o: m.gaussian_filter(x, 1, **o),
    "gaussian_filter1d": lambda m, x, **o: m.gaussian_filter1d(x, 1, **o),
    "uniform_filter": lambda m, x, **o: m.uniform_filter(x, **o),
    "uniform_filter1d": lambda m, x, **o: m.uniform_filter1d(x, 3, **o),
}


def run_alone(code):
    root = Path(voxlane.__file__).parents[1]
    prelude = f"import sys; sys.path.insert(0, {str(root)!r})\n"
    done = subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
