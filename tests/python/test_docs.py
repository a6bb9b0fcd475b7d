"""The code samples of the README and the docs. Each runs on its own, in an empty folder.

A comment directly above a sample, `<!-- not run -->` or `<!-- needs a GPU -->`, makes it only
compile: always, or where there is no GPU.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
COMPILERS = {
    "c": [os.environ.get("CC", "cc"), "-std=c99", *WARNINGS],
    "cpp": [os.environ.get("CXX", "c++"), "-std=c++20", *WARNINGS],
    "cuda": ["nvcc", "-std=c++20"],
}


def samples(*languages):
    pattern = rf"^(?:<!-- (not run|needs a GPU) -->\n)?```({'|'.join(languages)})\n(.*?)^```"
    found = [
        pytest.param(
            language,
            code,
            not mark or (mark == "needs a GPU" and torch.cuda.is_available()),
            id=f"{page.stem}-{index}",
        )
        for page in PAGES
        for index, (mark, language, code) in enumerate(
            re.findall(pattern, page.read_text(), re.S | re.M)
        )
    ]
    assert found
    return pytest.mark.parametrize(("language", "code", "runs"), found)


@samples("python")
def test_python(language, code, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compiled = compile(code, f"sample.{language}", "exec")
    if runs:
        exec(compiled, {})


@samples(*COMPILERS)
def test_compiled(language, code, runs, tmp_path):
    language = "cuda" if "cuda_runtime" in code else language
    if language == "cuda" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    source = tmp_path / f"sample.{language.replace('cuda', 'cu')}"
    source.write_text(code)
    library = ROOT / "build/dev/src"
    flags = [f"-I{ROOT / 'include'}", f"-L{library}", "-lvoxlane"]
    subprocess.run([*COMPILERS[language], source, *flags], cwd=tmp_path, check=True)
    if runs:
        environment = {**os.environ, "LD_LIBRARY_PATH": str(library)}
        subprocess.run([tmp_path / "a.out"], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^:)#]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
