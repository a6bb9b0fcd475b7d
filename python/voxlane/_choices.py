"""What `voxlane.images` accepts. The command lists it too, before it imports any file's library."""

MODES = ("nearest", "linear", "cubic", "spline2", "spline3", "spline4", "spline5", "label")
TRANSFORM_FORMATS = ("fsl", "fsl-abs", "fsl-rel", "afni", "itk", "ras", "spm", "voxels")
