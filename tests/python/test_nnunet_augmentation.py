"""`voxlane.nnunet` beside nnU-Net's spatial augmentation of labels."""

import numpy as np
import pytest
import torch
from nnunet_cases import AUGMENT, assert_falls_back, atlas, augmenting, both


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"border_mode_seg": "constant", "padding_value_seg": -1},
        {"border_mode_seg": "zeros", "padding_value_seg": 9},
        {"border_mode_seg": "border", "align_corners": True},
        {"border_mode_seg": "reflection", "bg_style_seg_sampling": True, "scaling": 1.3137},
    ],
    ids=lambda options: options["border_mode_seg"],
)
def test_augmented_labels(rank, options):
    labels = torch.from_numpy(atlas(shape=(36, 40, 32), step=1)[1:])
    result, expected = both(augmenting(labels if rank == 3 else labels[0], **options), [AUGMENT])
    assert (result != expected).float().mean() <= 2e-4


def turning(rank, margins, angles, scaling, **options):
    """Return a call for rough labels. An odd margin puts an unturned axis on half voxels."""
    labels = torch.from_numpy(atlas(shape=(37, 41, 35), step=2)[1:] % 7)
    labels = labels if rank == 3 else labels[0, ::4]
    rotation = lambda dim, **_: angles[dim]  # noqa: E731
    return augmenting(labels, margins, rotation=rotation, scaling=scaling, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        (3, (3, 4, 4), (0, 0, 0), 1),
        (3, (3, 3, 4), (0, 0, 0), 1),
        (3, (3, 3, 3), (0.3, 0, 0), 1),
        (3, (3, 3, 3), (0, 0, 0.3), 1),
        (3, (4, 4, 4), (0, 0, 0), 1.25),
        (3, (3, 3, 3), (0, 0, 0), 2 / 3),
        (2, (3, 3), (0, 0), 1),
        (2, (4, 3), (0, np.pi / 2), 1),
    ],
    ids=["one axis", "two", "first turned", "last turned", "quarters", "thirds", "2d", "2d turned"],
)
def test_augmented_labels_at_simple_fractions_of_a_voxel(arguments):
    result, expected = both(turning(*arguments), [AUGMENT])
    assert (result != expected).float().mean() <= 2e-4


def test_ties_that_only_nnunet_can_settle_are_left_to_it():
    for call, reason in [
        (turning(3, (23, 23, 23), (0, 0, 0), 1), "all three axes"),
        (turning(3, (23, 23, 23), (np.pi / 2, 0, 0), 1), "all three axes"),
        (turning(3, (24, 24, 24), (0, 0, 0), 0.5), "all three axes"),
        (turning(2, (3, 3), (0, 0), 1, border_mode_seg="reflection"), "reflected"),
    ]:
        assert_falls_back(call, AUGMENT, reason)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"seg_tiebreak": "highest"}, "seg_tiebreak is 'highest'"),
        ({"mode_seg": "bicubic"}, "mode_seg is 'bicubic'"),
        ({"border_mode_seg": "constant", "padding_value_seg": 0.5}, "cannot hold the padding 0.5"),
    ],
    ids=["ties", "cubic", "padding"],
)
def test_other_augmentation_is_left_to_nnunet(options, reason):
    assert_falls_back(augmenting(torch.from_numpy(atlas()[1, :2]), **options), AUGMENT, reason)


@pytest.mark.parametrize("options", [{"mode_seg": "nearest"}, {"p_rotation": 0, "p_scaling": 0}])
def test_augmentation_that_is_quick_already_is_not_counted(options):
    assert torch.equal(*both(augmenting(torch.from_numpy(atlas()), **options), []))
