"""The demo, on the real scan that nibabel ships."""

import re

import pytest

from examples import register


def test_the_deformation_is_recovered(tmp_path, monkeypatch, capsys):
    picture = tmp_path / "new folder/demo.png"
    monkeypatch.setattr("sys.argv", ["demo", "--output", str(picture)])
    register.main()
    errors = re.findall(r"([\d.]+) RMS, flow off by ([\d.]+)", capsys.readouterr().out)
    for before, after in zip(*errors, strict=True):
        assert float(after) < float(before) / 10
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_bad_file_gets_one_line(tmp_path, monkeypatch):
    (tmp_path / "scan.nii").write_text("not a scan")
    monkeypatch.setattr("sys.argv", ["demo", str(tmp_path / "scan.nii")])
    with pytest.raises(SystemExit, match=r"cannot use .*scan\.nii"):
        register.main()
