"""OpenCV's `remap`. Its maps, in pixels, are made beforehand."""

import torch

from bench.peers.case import Case, Peer, Unsupported, require

_MODES = {"nearest": "INTER_NEAREST", "bilinear": "INTER_LINEAR", "bicubic": "INTER_CUBIC"}
_BORDERS = {
    "zeros": "BORDER_CONSTANT",
    "border": "BORDER_REPLICATE",
    "reflection": "BORDER_REFLECT",
}


def remap(case: Case) -> Peer:
    """Return a call per plane, or per image where the channels are last."""
    work = case.work
    if (work.op, work.passes, len(work.shape), work.dtype) != ("grid_sample", "fwd", 4, "float32"):
        raise Unsupported(work.name)
    cv2 = require("cv2")
    cv2.setNumThreads(case.threads)
    data, grid = case.problem.tensors
    corners = work.options["align_corners"]
    size = torch.tensor(work.shape[:1:-1])
    maps = (grid + 1) * ((size - 1) / 2) if corners else (grid + 1) * (size / 2) - 0.5
    border = _BORDERS[work.options.get("padding_mode", "zeros")]
    flags = {
        "interpolation": getattr(cv2, _MODES[work.options.get("mode", "bilinear")]),
        "borderMode": getattr(cv2, border + "_101" * (corners and border == "BORDER_REFLECT")),
    }
    output = case.outputs()[0]
    if work.channels_last:
        output = output.contiguous(memory_format=torch.channels_last)
    jobs = []
    for image, points, result in zip(data, maps, output, strict=True):
        x, y = (part.contiguous().numpy() for part in points.unbind(-1))
        pairs = (
            [(image.movedim(0, -1), result.movedim(0, -1))]
            if work.channels_last
            else zip(image, result, strict=True)
        )
        jobs += [(source.numpy(), x, y, target.numpy()) for source, target in pairs]

    def run() -> None:
        for source, x, y, target in jobs:
            cv2.remap(source, x, y, dst=target, **flags)

    try:
        run()
    except cv2.error as error:
        raise Unsupported(str(error)) from error
    return Peer(run, lambda: [output])
