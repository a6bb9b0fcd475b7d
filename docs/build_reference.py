"""Builds the API reference from the docstrings, into the folder that its argument names."""

import inspect
import sys
from pathlib import Path

import pdoc
import pdoc.render

import voxlane
import voxlane.dask
import voxlane.images
import voxlane.monai
import voxlane.ndimage
import voxlane.nnunet
import voxlane.torch

MODULES = (
    voxlane,
    voxlane.torch,
    voxlane.ndimage,
    voxlane.nnunet,
    voxlane.monai,
    voxlane.dask,
    voxlane.images,
)


def main(folder: Path) -> None:
    # pdoc would spell out ArrayLike over several lines. The docstrings give the types.
    for module in MODULES:
        for _, function in inspect.getmembers(module, inspect.isfunction):
            function.__annotations__ = {}
    pdoc.render.configure(docformat="numpy", show_source=False)
    pdoc.pdoc(*(module.__name__ for module in MODULES), output_directory=folder)
    print(f"Open {folder / 'index.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
