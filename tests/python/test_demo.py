"""The demo, on the real scan that nibabel ships."""

import re

import numpy as np
import pytest

from examples import register


@pytest.mark.parametrize("loss", register.LOSSES)
def test_the_deformation_is_recovered(loss, tmp_path, monkeypatch, capsys):
    picture = tmp_path / "new folder/demo.png"
    monkeypatch.setattr("sys.argv", ["demo", "--output", str(picture), "--loss", loss])
    register.main()
    errors = re.findall(r"([\d.]+) RMS, flow off by ([\d.]+)", capsys.readouterr().out)
    for before, after in zip(*errors, strict=True):
        assert float(after) < float(before) / 10
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_loss_ignores_contrast_and_has_the_right_gradient():
    fixed, volume, direction = np.random.default_rng(0).normal(size=(3, 1, 1, 6, 7, 8))
    loss, step = register.local_correlation(fixed), 1e-6
    assert loss(3 * fixed + 1)[0] == pytest.approx(-fixed.size, rel=1e-5)
    slope = (loss(volume + step * direction)[0] - loss(volume - step * direction)[0]) / (2 * step)
    assert np.vdot(loss(volume)[1], direction) == pytest.approx(slope, rel=1e-6)


def test_a_bad_file_gets_one_line(tmp_path, monkeypatch):
    (tmp_path / "scan.nii").write_text("not a scan")
    monkeypatch.setattr("sys.argv", ["demo", str(tmp_path / "scan.nii")])
    with pytest.raises(SystemExit, match=r"cannot use .*scan\.nii"):
        register.main()
