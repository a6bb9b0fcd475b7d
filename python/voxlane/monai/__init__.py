"""Speeds up an unchanged MONAI: its resampling transforms and its `Warp` layer.

Call `accelerate` in a script, or start the program with `voxlane run`.
"""

from voxlane._routing import Acceleration
from voxlane.monai._accelerate import accelerate

__all__ = ["Acceleration", "accelerate"]
