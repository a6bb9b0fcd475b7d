"""What was written against a release keeps working. tests/compatibility has a folder for each.

A release's programs and command lines use what it added, since the earlier ones still run. Before
you make its folder, run this file with the repository's root on PYTHONPATH, to print `python.json`.
"""

import inspect
import json
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

import voxlane.cli
from docs.build_reference import MODULES

ROOT = Path(__file__).parents[2]
RELEASES = sorted((ROOT / "tests/compatibility").iterdir())
LIBRARY = ROOT / "build/dev/src"


def for_each(name, find):
    """Parametrize a test by each release, and by each of the things that `find` finds in it."""
    cases = [
        pytest.param(release, thing, id=f"{release.name}-{thing}")
        for release in RELEASES
        for thing in find(release)
    ]
    assert cases
    return pytest.mark.parametrize(("release", name), cases)


def build_and_run(source, headers, folder, library="libvoxlane.so"):
    compiler = [os.environ.get("CC", "cc"), "-std=c99"]
    if source.suffix == ".cc":
        compiler = [os.environ.get("CXX", "c++"), "-std=c++20"]
    program = folder / "program"
    link = [f"-L{LIBRARY}", f"-Wl,-rpath,{LIBRARY}", f"-l:{library}"]
    subprocess.run([*compiler, source, f"-I{headers}", *link, "-o", program], check=True)
    return subprocess.run([program], check=True, stdout=subprocess.PIPE, text=True).stdout


@for_each(
    "name",
    lambda release: sorted(
        path.name for path in release.glob("*.c*") if path.suffix in (".c", ".cc")
    ),
)
def test_programs_compile_and_run(release, name, tmp_path):
    build_and_run(release / name, ROOT / "include", tmp_path)


@for_each("name", lambda release: sorted(path.name for path in release.glob("*.c")))
def test_c_programs_built_with_the_old_header_and_soname_run(release, name, tmp_path):
    soname = f"libvoxlane.so.{release.name.rpartition('.')[0]}"
    build_and_run(release / name, release, tmp_path, soname)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_c_numbers_layouts_and_prototypes_stay(release, tmp_path):
    header = re.sub(r"//.*", "", (release / "voxlane/c_api.h").read_text())
    facts = re.findall(r"\bVOXLANE_(?!C_API_H)\w+", header)
    for body, struct in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", header, re.S):
        for pointer, plain in re.findall(r"\(\*(\w+)\).*;|(\w+)(?:\[\d\])?;", body):
            member = pointer or plain
            facts += [f"offsetof({struct}, {member})", f"sizeof((({struct}*)0)->{member})"]
        if "struct_size" not in body:  # Only a struct that states its size may grow.
            facts.append(f"sizeof({struct})")
    # C refuses a second declaration that differs from the first.
    prototypes = re.findall(r"^\w[\w *]* voxlane_\w+\(.*?\);", header, re.S | re.M)
    assert len(prototypes) == len(re.findall(r"\bvoxlane_\w+\(", header))

    lines = [f'printf("{fact} %d\\n", (int){fact});' for fact in facts]
    includes = ["#include <stdio.h>", "#include <voxlane/c_api.h>"]
    source = tmp_path / "facts.c"
    source.write_text("\n".join([*includes, *prototypes, "int main(void) {", *lines, "}"]))
    then, now = (build_and_run(source, path, tmp_path) for path in (release, ROOT / "include"))
    assert now == then


def parameters(function):
    """Return each parameter's name, kind and default, or None for what has no Python signature."""
    if not inspect.isfunction(function):
        return None
    return [
        f"{p.name} {p.kind.name}" + ("" if p.default is p.empty else f" = {p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


@cache
def python_interface():
    names = {}
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            names[f"{module.__name__}.{name}"] = parameters(value)
            members = vars(value) if inspect.isclass(value) else {}
            for member in [*members, *members.get("__annotations__", ())]:
                if not member.startswith("_"):
                    names[f"{module.__name__}.{name}.{member}"] = parameters(members.get(member))
    schemas = map(str, torch._C._jit_get_all_schemas())
    return {"names": names, "schemas": sorted(s for s in schemas if s.startswith("voxlane::"))}


def recorded(release, part):
    return json.loads((release / "python.json").read_text())[part]


@for_each("name", lambda release: recorded(release, "names"))
def test_python_calls_still_bind(release, name):
    then, now = recorded(release, "names")[name], python_interface()["names"][name]
    if then is None:
        return  # The name is still there, which is all that was recorded.
    positional = [parameter for parameter in then if "POSITIONAL" in parameter]
    assert now[: len(positional)] == positional
    assert set(then) <= set(now)
    assert all(" = " in parameter or "VAR_" in parameter for parameter in set(now) - set(then))


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_exported_operators_still_resolve(release):
    for text in recorded(release, "schemas"):
        then = torch._C.parse_schema(text)
        now = getattr(torch.ops.voxlane, then.name.removeprefix("voxlane::")).default._schema
        assert now.is_backward_compatible_with(then), text


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    volume = np.random.default_rng(0).random((6, 8, 10), np.float32)
    arrays = {"in": volume, "ref": volume[:3, :3, :3], "field": np.stack([volume] * 3, -1)}
    for name, array in arrays.items():
        nib.save(nib.Nifti1Image(array, np.diag([2, 2, 2, 1.0])), f"{name}.nii.gz")
        np.save(name, array)
    np.save("series", np.stack([volume] * 2))
    np.savetxt("matrix.txt", np.eye(4) + np.eye(4, k=1) / 4)
    Path("shift.tfm").write_text(
        "Transform: TranslationTransform_double_3_3\nParameters: -1.5 0.5 1\nFixedParameters:"
    )


@pytest.mark.usefixtures("files")
@for_each(
    "number", lambda release: range(1, len((release / "commands.txt").read_text().splitlines()))
)
def test_command_lines_still_run(release, number):
    shape, checksum, *arguments = (
        (release / "commands.txt").read_text().splitlines()[number].split()
    )
    assert not voxlane.cli.main(arguments)
    result = (np.load if arguments[2].endswith(".npy") else nib.load)(arguments[2])
    assert result.shape == tuple(map(int, shape.split(",")))
    values = np.ravel(getattr(result, "dataobj", result))
    assert values @ np.cos(np.arange(values.size)) == pytest.approx(float(checksum), abs=1e-4)


if __name__ == "__main__":
    print(json.dumps(python_interface(), indent=1))
