"""truesum's sums and operators for PyTorch, on a GPU or the CPU. docs/operators.md is the manual.

They are custom ops under torch.ops.truesum, so autograd, torch.compile and CUDA graphs work.
"""

from truesum.torch.collectives import all_reduce, reduce_scatter
from truesum.torch.index_add import index_add_
from truesum.torch.linear_layer import Linear, linear, segment_products
from truesum.torch.norm import all_reduce_rms_norm, rms_norm
from truesum.torch.sorting import Sorted, sharded_topk, sort, topk
from truesum.torch.team import Team, TeamError, UnsupportedTeamError
from truesum.torch.training.clipping import clip_grad_norm_
from truesum.torch.training.gradient_sum import GradientSum

__all__ = [
    "GradientSum",
    "Linear",
    "Sorted",
    "Team",
    "TeamError",
    "UnsupportedTeamError",
    "all_reduce",
    "all_reduce_rms_norm",
    "clip_grad_norm_",
    "index_add_",
    "linear",
    "reduce_scatter",
    "rms_norm",
    "segment_products",
    "sharded_topk",
    "sort",
    "topk",
]
