"""A compiler launcher that lets the AVX-512 kernels run on a processor with only AVX2.

Clang turns most intrinsics into operations that suit any vector width. So a kernel is compiled to
LLVM's language for AVX-512, and from there for AVX2, with calls to intrinsics.h for the rest.
"""

import re
import subprocess
import sys
from pathlib import Path

INTRINSIC = r"@llvm\.x86\.avx512\.([\w.]+)"


def wrapper(declaration):
    """Return a function of the intrinsic's type that hands its values over by address."""
    result, name, parameters = declaration.groups()
    types = parameters.replace(" immarg", "").split(", ")
    emulation = "@emulated_" + name.replace(".", "_")
    # A mask lies in memory as its bits, and is written as 16 of them.
    lines = [f"%slot0 = alloca {result}, i32 16"]
    for i, kind in enumerate(types, 1):
        lines += [f"%slot{i} = alloca {kind}", f"store {kind} %value{i}, {kind}* %slot{i}"]
    for i, kind in enumerate([result, *types]):
        lines.append(f"%address{i} = bitcast {kind}* %slot{i} to i8*")
    addresses = ", ".join(f"i8* %address{i}" for i in range(len(types) + 1))
    lines += [f"call void {emulation}({addresses})", f"%result = load {result}, {result}* %slot0"]
    values = ", ".join(f"{kind} %value{i}" for i, kind in enumerate(types, 1))
    head = f"define internal {result} @lowered.{name}({values}) {{"
    return "\n".join([head, *lines, f"ret {result} %result", "}"])


def lowered(text):
    text = re.sub(rf"^declare (.*) {INTRINSIC}\((.*)\).*$", wrapper, text, flags=re.MULTILINE)
    text = re.sub(INTRINSIC, r"@lowered.\1", text)
    return re.sub(r'"target-(cpu|features)"="[^"]*"', "", text)


def main(command):
    if "foreach_target" not in Path(command[-1]).read_text():
        return subprocess.call(["ccache", *command])
    output = command[command.index("-o") + 1]
    emulations = str(Path(__file__).with_name("intrinsics.h"))
    wide = ["-march=skylake-avx512", "-include", emulations, "-S", "-emit-llvm"]
    subprocess.check_call([*command, *wide])
    narrow = [command[0], "-O1", "-march=haswell", "-fPIC", "-c", "-x", "ir", "-", "-o", output]
    return subprocess.run(narrow, input=lowered(Path(output).read_text()), text=True).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
