"""Speeds up an unchanged nnU-Net: its preprocessing, its export and its augmentation of labels.

Call `accelerate` in a script, or start nnU-Net's commands with `voxlane run`.
"""

from voxlane._routing import Acceleration
from voxlane.nnunet._accelerate import accelerate

__all__ = ["Acceleration", "accelerate"]
