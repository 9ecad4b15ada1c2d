"""The options of a quantizing layer, which one function checks for its constructor and for a later assignment."""

from collections.abc import Mapping
from typing import Any

import torch.distributed as dist

from hostrt import vq
from hostrt.errors import ArgumentError
from hostrt.operators.arguments import flag, integer, real
from hostrt.vq.quantizers.stages import MAX_STAGES

LAYOUTS = {"sequence": "(..., {})", "image": "(N, {}, ...)"}
# Those that are passed on to `vq.Codebook`, with the metric.
OF_CODEBOOK = ("seed", "decay", "dead_threshold", "grace_steps", "normalize")
OF_STAGES = ("num_stages", "dropout", "shared")
# These decide which tensors a layer has, and their shapes.
FIXED = ("num_codes", "code_dim", "dim", "heads", "learnable", "num_stages", "shared")
_FLAGS = ("rotation_trick", "learnable", "freeze", "synchronize")
OF_EVERY_LAYER = (
    *("num_codes", "code_dim", "dim", "heads", "metric", "layout", "commitment_weight", "process_group"),
    *_FLAGS,
    *OF_CODEBOOK,
)


def checked_options(layer: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of them, in Python's own types. Only those of a Codebook may be left out, and those of stages together."""
    own = {*OF_EVERY_LAYER, *OF_STAGES} - {"num_codes", "code_dim", "metric", *OF_CODEBOOK}
    blank = vq.Codebook(**{name: value for name, value in given.items() if name not in own})
    options = {name: getattr(blank, name) for name in ("num_codes", "code_dim", "metric", *OF_CODEBOOK)}
    options |= {name: flag(layer, name, given[name]) for name in _FLAGS}
    layout, group, heads = given["layout"], given["process_group"], integer(layer, "heads", given["heads"], 1)
    if not isinstance(layout, str) or layout not in LAYOUTS:
        raise ArgumentError(f"{layer}: layout must be 'sequence' or 'image', got {layout!r}")
    if not (group is None or isinstance(group, dist.ProcessGroup) or group == dist.GroupMember.NON_GROUP_MEMBER):
        raise ArgumentError(f"{layer}: process_group must be a ProcessGroup or None, got {type(group).__name__}")
    options |= {
        "layout": layout,
        "process_group": group,
        "heads": heads,
        "dim": heads * blank.code_dim if given["dim"] is None else integer(layer, "dim", given["dim"], 1),
        "commitment_weight": real(layer, "commitment_weight", given["commitment_weight"], 0),
    }
    if layer == "ResidualVQ":
        options |= {
            "num_stages": integer(layer, "num_stages", given["num_stages"], 1, MAX_STAGES),
            "dropout": real(layer, "dropout", given["dropout"], 0, 1),
            "shared": flag(layer, "shared", given["shared"]),
        }
        if options["shared"] and options["num_stages"] > 1 and (blank.normalize or blank.metric == "cosine"):
            raise ArgumentError(
                f"{layer}: shared codes cannot have metric 'cosine' or normalize, as later stages need short ones"
            )
    elif unknown := sorted(given.keys() & OF_STAGES):
        raise TypeError(f"{layer}: {unknown[0]} is an option of ResidualVQ only")
    return options
