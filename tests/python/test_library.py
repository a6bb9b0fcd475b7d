"""The shared library, as a linker and a foreign caller see it."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import torch

import voxlane

ROOT = Path(__file__).parents[2]
SHARED = ROOT / "build/dev/src/libvoxlane.so"


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbols(kinds, *arguments):
    listing = output("nm", "--demangle", "--defined-only", *arguments)
    return set(re.findall(rf"^\w+ [{kinds}] ([^@\n]+)", listing, re.M))


def test_what_the_headers_declare_is_exported_and_nothing_else():
    headers = "".join(path.read_text() for path in (ROOT / "include/voxlane").glob("*.h"))
    names = re.findall(r"^(?:class|struct) (\w+)[^;\n]*\{", headers, re.M)
    names += re.findall(r"^\w[^(=\n]* (\w+)\(", headers, re.M)
    declared = rf"(voxlane::)?({'|'.join(names)})\b(?!::[Cc]rew)"
    printers = rf"voxlane::operator<<\(std::ostream&, voxlane::(DType|{'|'.join(names)})\b"
    public = {
        symbol
        for symbol in symbols("T", SHARED.with_suffix(".a"))
        if re.match(f"{declared}|{printers}", symbol)
    }
    assert "voxlane_run" in public
    exported = symbols("A-Za-z", "--dynamic", SHARED) - {"VOXLANE_0"}
    assert public - exported == set()
    for symbol in exported - public:
        assert re.match(rf"(vtable|typeinfo( name)?) for {declared}", symbol)


def test_the_soname_has_a_version_and_highway_is_not_needed():
    version = ".".join(voxlane.__version__.split(".")[:2])
    dynamic = output("readelf", "--dynamic", SHARED)
    assert f"[libvoxlane.so.{version}]" in dynamic
    assert "hwy" not in dynamic


def test_dlpack_tensors_pass_as_they_are():
    class ResizeOptions(ctypes.Structure):
        _fields_ = (
            ("struct_size", ctypes.c_size_t),
            ("size", ctypes.c_int64 * 3),
            ("scale", ctypes.c_double * 3),
            ("mode_and_flags", ctypes.c_int32 * 4),
        )

    library = ctypes.CDLL(SHARED)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_of = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    options = ResizeOptions(ctypes.sizeof(ResizeOptions), (3, 4), mode_and_flags=(1,))  # Nearest.
    for name in voxlane._core.dtypes:
        x = torch.arange(24).to(getattr(torch, name)).view(1, 1, 3, 8)[..., 1::4]
        y = x.new_zeros(1, 1, 3, 4)
        capsules = [x.__dlpack__(), y.__dlpack__()]
        pointers = [ctypes.c_void_p(pointer_of(capsule, b"dltensor")) for capsule in capsules]
        plan = ctypes.c_void_p()
        arguments = (pointers[0], ctypes.byref(options), pointers[1], None, ctypes.byref(plan))
        assert library.voxlane_plan_resize(*arguments) == 0, name
        tensors = (ctypes.c_void_p * 2)(*pointers)
        assert library.voxlane_run(plan, tensors, ctypes.c_size_t(2), None) == 0, name
        library.voxlane_plan_destroy(plan)
        assert y.tolist() == np.repeat(x.tolist(), 2, -1).tolist(), name
