"""voxlane on the peers' terms: the NumPy API on its own threads, into reused outputs."""

import voxlane
from bench.peers.case import Case, Peer, Unsupported, as_array


def reusing(case: Case) -> Peer:
    """Return the call."""
    work, outputs = case.work, case.outputs()
    if not hasattr(voxlane, work.op) or work.passes not in ("fwd", "bwd"):
        raise Unsupported(work.op)
    voxlane.set_num_threads(case.threads)
    arrays = [as_array(tensor) for tensor in case.problem.tensors]
    out = tuple(map(as_array, outputs))
    name, options = work.op, dict(work.options)
    arguments: list[object] = [*arrays]
    if case.problem.grad_output is not None:
        options.pop("return_indices", None)
        name += "_backward"
        if work.op == "max_pool":
            indices = voxlane.max_pool(arrays[0], **options, return_indices=True)[1]
            arguments = [indices, work.shape]
        elif work.op != "grid_sample":
            arguments = [work.shape]
        arguments.insert(0, as_array(case.problem.grad_output))
    function = getattr(voxlane, name)
    options["out"] = out if len(out) > 1 else out[0]
    return Peer(lambda: function(*arguments, **options), lambda: outputs)
