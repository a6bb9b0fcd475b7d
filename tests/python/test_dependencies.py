"""Includes point one way, down the layers that docs/architecture.md draws."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# What each part may include beside itself. Any other folder of src/ is an operator.
BELOW = {
    "voxlane": set(),
    "core": {"voxlane"},
    "simd": {"voxlane", "core"},
    "cuda": {"voxlane", "core"},
    "operator": {"voxlane", "core", "simd", "cuda"},
    "cuda_library": {"voxlane", "core", "cuda", "operator"},
    "c_api": {"voxlane"},
    "bindings": {"voxlane"},
}


def layer(folder):
    return folder if folder in BELOW else "operator"


def wrong_includes(root):
    """Yield `file: header` for each include that does not point downwards."""
    folders = [root / "include/voxlane", root / "python/bindings", *root.glob("src/*/")]
    names = {folder.name for folder in folders}
    for folder in folders:
        for path in filter(Path.is_file, folder.rglob("*")):
            for quote, header in re.findall(r'#\s*include ([<"])(.+?)[>"]', path.read_text()):
                target = header.split("/")[0] if "/" in header else folder.name
                if target == folder.name or (quote == "<" and target not in names):
                    continue
                if target not in names or layer(target) not in BELOW[layer(folder.name)]:
                    yield f"{path.relative_to(root)}: {header}"


def test_includes_point_downwards():
    assert list(wrong_includes(ROOT)) == []


@pytest.mark.parametrize(
    ("file", "include"),
    [
        ("include/voxlane/plan.h", '"core/text.h"'),
        ("src/core/machine.cc", '"simd/targets.h"'),
        ("src/core/machine.cc", "<simd/targets.h>"),
        ("src/core/machine.cc", '"../simd/targets.h"'),
        ("src/cuda/stream.cuh", '"emulator/runtime.h"'),
        ("src/simd/convert.cc", '"resize/geometry.h"'),
        ("src/max_pool/cpu/scan.cc", '"resize/geometry.h"'),
        ("python/bindings/module.cc", '"core/text.h"'),
    ],
)
def test_a_wrong_include_is_found(tmp_path, file, include):
    for folder in ("src/core", "src/simd", "src/resize", Path(file).parent):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f'#include <vector>\n#include "voxlane/isa.h"\n#include {include}')
    assert list(wrong_includes(tmp_path)) == [f"{file}: {include[1:-1]}"]
