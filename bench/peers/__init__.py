"""Other libraries that can run a workload, each into outputs that it reuses."""

import sys
from collections.abc import Callable, Sequence

from torch import Tensor

from bench.peers import graphs, onednn, opencv, ours
from bench.peers.case import Case, Peer, Unsupported
from bench.problems import Problem, mistake

#: voxlane on the same terms.
REUSED = "voxlane, reused"
PEERS: dict[str, Callable[[Case], Peer]] = {
    "ONNX Runtime": graphs.onnx_runtime,
    "OpenVINO": graphs.openvino,
    "OpenCV": opencv.remap,
    "oneDNN": onednn.primitive,
}


def set_up(
    problem: Problem, results: Sequence[Tensor], expected: Sequence[Tensor], threads: int
) -> tuple[dict[str, Peer], list[str]]:
    """Return the peers that can run the problem, and the names of those that get it wrong."""
    case = Case(problem, results, threads)
    calls: dict[str, Peer] = {}
    wrong = []
    for name, prepare in [*PEERS.items(), (REUSED, ours.reusing)]:
        if name == REUSED and not calls:
            break
        try:
            peer = prepare(case)
            peer.run()
        except Unsupported as reason:
            if reason.__cause__ is not None:
                print(f"{problem.work.name}: {name}: {reason!s:.150}", file=sys.stderr)
            continue
        calls[name] = peer
        actual = peer.results()
        if mistake(problem, actual, expected[: len(actual)]):
            wrong.append(name)
    return calls, wrong
