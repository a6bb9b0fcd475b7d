"""Builds the API reference from the docstrings, into the folder that its argument names."""

import importlib
import inspect
import sys
from pathlib import Path

import pdoc
import pdoc.render

import voxlane

#: Every public module but the command's, whose options are what is public.
NAMES = ("torch", "ndimage", "nnunet", "monai", "dask", "images")
MODULES = (voxlane, *(importlib.import_module(f"voxlane.{name}") for name in NAMES))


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
