"""Shows an array of any rank and type to the operators, which take real (N, C, *spatial)."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import numpy as np

from voxlane.ndimage._arguments import check_types

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from voxlane._arrays import Array

_Job = TypeVar("_Job")

#: The most spatial axes that an operator takes.
MAX_RANK = 3


def compute(
    run: Callable[[Array, Array, float, _Job], None],
    input: Array,
    output: Array,
    cval: complex,
    job: _Job,
    in_place: bool = False,
) -> Array:
    """Fill `output` by calls of `run(source, target, fill, job)`, and return it.

    Those see real arrays alone, and a target that is native, aligned and apart from its source,
    or with `in_place` the source itself.
    """
    check_types(input, output)
    if not output.size:
        return output
    is_apart = input.base is None is output.base and input is not output  # The quicker test.
    is_apart = is_apart or (in_place and output is input) or not np.may_share_memory(input, output)
    direct = is_apart and output.dtype.isnative and output.flags.aligned
    target = output if direct else np.empty(output.shape, output.dtype.char)
    if input.dtype.kind == "c":
        fill = complex(cval)
        run(input.real, target.real, fill.real, job)
        run(input.imag, target.imag, fill.imag, job)
    else:
        run(input, target, float(cval + 0.0), job)  # type: ignore[arg-type]  # Text has no sum.
    if not direct:
        output[...] = target
    return output


def batches(source: Array, target: Array, axes: Sequence[int]) -> Iterable[tuple[Array, Array]]:
    """Return pairs of views (N, C, *axes) that cover both arrays. `axes` is in ascending order.

    The other axes are carried along. They become N and C, merged where their strides allow, and any
    that remain are looped over. If there are none, the target's rank may differ from the source's.
    """
    if len(axes) == source.ndim:
        return ((source[None, None], target[None, None]),)
    carried = [axis for axis in range(source.ndim) if axis not in axes]
    source, target = source.transpose(*carried, *axes), target.transpose(*carried, *axes)
    if len(carried) == 1:
        return ((source[None], target[None]),)

    sizes = [1, 1, source.shape[0]]
    for axis in range(1, len(carried)):
        size = source.shape[axis]
        if all(x.strides[axis - 1] == x.strides[axis] * size for x in (source, target)):
            sizes[-1] *= size
        else:
            sizes.append(size)
    # The longest go to the operator, the innermost of them as its channels.
    by_size = sorted(range(len(sizes)), key=sizes.__getitem__)
    order = [*by_size[:-2], *sorted(by_size[-2:]), *range(len(sizes), len(sizes) + len(axes))]
    source, target = (
        x.reshape(*sizes, *x.shape[len(carried) :]).transpose(order) for x in (source, target)
    )
    return ((source[index], target[index]) for index in np.ndindex(source.shape[: len(sizes) - 2]))
