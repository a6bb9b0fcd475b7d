"""The manual: its examples, its links and pictures, and the docstrings of the public functions.

A page's examples run in order in one folder, which starts with the scans that the first example of
tasks.md makes. They share files, but no variables. A comment directly above an example,
`<!-- not run -->` or `<!-- needs a GPU -->`, makes it only compile: always, or where there is no
GPU. A C or C++ example that starts with `// NAME.cc` is saved for a shell example to build.
"""

import doctest
import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import matplotlib.image
import pytest
import torch

import voxlane
from docs.build_reference import MODULES

# MONAI 1.6 fails to import without this decorator, which PyTorch 2.16 lacks.
vars(torch.jit).setdefault("interface", lambda cls: cls)

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("*.md"))]
LIBRARY = ROOT / "build/dev/src"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
COMPILERS = {
    "c": [os.environ.get("CC", "cc"), "-std=c99", *WARNINGS],
    "cpp": [os.environ.get("CXX", "c++"), "-std=c++20", *WARNINGS],
    "cuda": ["nvcc", "-std=c++20"],
}
FENCE = re.compile(r"^(?:<!-- (not run|needs a GPU) -->\n)?```(\w*)\n(.*?)^```", re.S | re.M)


class Example(NamedTuple):
    page: Path
    line: int
    language: str
    code: str
    runs: bool


def examples_of(page):
    text = page.read_text()
    return [
        Example(
            page,
            text.count("\n", 0, match.start(3)),
            match[2],
            match[3],
            not match[1] or (match[1] == "needs a GPU" and torch.cuda.is_available()),
        )
        for match in FENCE.finditer(text)
        if match[2] not in ("", "text")
    ]


def run_doctest(text, name, line=0):
    test = doctest.DocTestParser().get_doctest(text, {}, name, name, line)
    report = []
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert attempted, f"{name} has no example"
    assert not failed, "".join(report)


def run_python(example):
    compiled = compile("\n" * example.line + example.code, example.page, "exec")
    if example.runs:
        exec(compiled, {})


def run_session(example):
    if example.runs:
        run_doctest(example.code, example.page.name, example.line)


def run_shell(example):
    command = f'voxlane() {{ {shlex.quote(sys.executable)} -m voxlane.cli "$@"; }}\n'
    flags = "-euc" if example.runs else "-nc"
    subprocess.run(["bash", "-o", "pipefail", flags, command + example.code], check=True)


def run_compiled(example):
    language = "cuda" if "cuda_runtime" in example.code else example.language
    if language == "cuda" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    if name := re.match(r"// (\w+\.cc?)\n", example.code):
        Path(name[1]).write_text(example.code)
        assert any(name[1] in e.code for e in examples_of(example.page) if e.language == "sh")
        return
    source = Path(f"example.{language.replace('cuda', 'cu')}")
    source.write_text(example.code)
    subprocess.run([*COMPILERS[language], source, "-lvoxlane"], check=True)
    if example.runs:
        subprocess.run(["./a.out"], check=True)


RUNNERS = {"python": run_python, "pycon": run_session, "sh": run_shell}
RUNNERS |= dict.fromkeys(COMPILERS, run_compiled)


@pytest.fixture
def as_if_installed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable, folder in [
        ("PYTHONPATH", Path(voxlane.__file__).parents[1]),
        ("CPATH", ROOT / "include"),
        ("LIBRARY_PATH", LIBRARY),
        ("LD_LIBRARY_PATH", LIBRARY),
    ]:
        monkeypatch.setenv(variable, str(folder), prepend=os.pathsep)


@pytest.mark.usefixtures("as_if_installed")
@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.stem)
def test_examples(page):
    run_python(examples_of(DOCS / "tasks.md")[0])
    for example in examples_of(page):
        RUNNERS[example.language](example)


@pytest.mark.usefixtures("as_if_installed")
@pytest.mark.parametrize(
    ("language", "code", "error"),
    [
        ("python", "1 / 0", ZeroDivisionError),
        ("pycon", ">>> 1 + 1\n3", AssertionError),
        ("sh", "voxlane resize missing.nii out.nii --size 2\ntrue", subprocess.CalledProcessError),
        ("c", "int main(void) { return 1; }", subprocess.CalledProcessError),
    ],
    ids=["python", "pycon", "sh", "c"],
)
def test_a_wrong_example_fails(language, code, error):
    page = Path("page.md")
    page.write_text(f"```{language}\n{code}\n```\n")
    (example,) = examples_of(page)
    with pytest.raises(error):
        RUNNERS[language](example)


def prose_of(page):
    return FENCE.sub("", page.read_text())


def anchors_of(page):
    """The anchors that GitHub gives the headings. It numbers those that repeat."""
    anchors, seen = set(), Counter()
    for heading in re.findall(r"^#+ (.*)$", prose_of(page), re.M):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def links_of(page):
    """Yield each link or picture within the project: as written, then its file and its anchor."""
    for target in re.findall(r"\]\(([^:)]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        path, _, anchor = target.partition("#")
        yield target, (page.parent / path if path else page).resolve(), anchor


def is_picture(file):
    try:
        return matplotlib.image.imread(file).size > 0
    except (OSError, SyntaxError):  # Pillow raises the second for a file that is not a PNG.
        return False


def broken_links(page):
    return [
        target
        for target, file, anchor in links_of(page)
        if not file.exists()
        or (anchor and anchor not in anchors_of(file))
        or (file.suffix == ".png" and not is_picture(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_broken_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# Speed\n## Speed\n## `a_b`, c\n```sh\n# Comment\n```\n")
    (tmp_path / "text.png").write_text("not a picture")
    good = ["#here", "other.md", "other.md#speed", "other.md#speed-1", "other.md#a_b-c"]
    bad = ["#speed", "gone.md", "other.md#here", "other.md#speed-2", "other.md#comment"]
    pictures = ["gone.png", "text.png"]
    page = tmp_path / "page.md"
    links = [f"[a]({link})" for link in good + bad] + [f"![a]({link})" for link in pictures]
    page.write_text("\n".join(["# Here", *links]))
    assert broken_links(page) == bad + pictures


def test_the_readme_lists_each_page_and_each_picture_is_shown():
    assert {page.resolve() for page in PAGES if page != README} <= {
        file for _, file, _ in links_of(README)
    }
    linked = {file for page in PAGES for _, file, _ in links_of(page)}
    assert {picture.resolve() for picture in DOCS.glob("*.png")} <= linked


def public_functions():
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in MODULES
        for name in module.__all__
        if not inspect.isclass(getattr(module, name))
    }


FUNCTIONS = public_functions()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_has_the_parameters_the_result_and_an_example_that_holds(name):
    text, signature = inspect.getdoc(FUNCTIONS[name]), inspect.signature(FUNCTIONS[name])
    _, *parts = re.split(r"^(\w+)\n-+\n", text, flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    entries = re.findall(r"^\w[\w, ]*", sections.get("Parameters", ""), re.M)
    assert sorted(re.findall(r"\w+", " ".join(entries))) == sorted(signature.parameters)
    assert ("Returns" in sections) == (signature.return_annotation is not None)
    run_doctest(sections["Examples"], name)


@pytest.mark.usefixtures("as_if_installed")
def test_the_reference_shows_each_function():
    subprocess.run([sys.executable, DOCS / "build_reference.py", "api"], check=True)
    for name in FUNCTIONS:
        module, _, function = name.rpartition(".")
        html = Path("api", module.replace(".", "/") + ".html").read_text()
        section = re.search(rf'<section id="{function}">.*?</section>', html, re.S)
        assert section, name
        assert "Examples" in section[0], name


def test_the_picture_of_the_paddings_can_be_drawn(tmp_path):
    runpy.run_path(str(DOCS / "draw_paddings.py"))["main"](tmp_path / "paddings.png")
    assert is_picture(tmp_path / "paddings.png")
