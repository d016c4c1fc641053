"""A pass over Inductor's graph that joins a sum, the residual and the RMSNorm into one kernel.

The graph shows every use of the sum, so in any model no code can see a tensor that lacks it.
"""

from __future__ import annotations

import operator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import vllm.ir.ops  # noqa: F401 (It defines torch.ops.vllm_ir.)
from torch import fx
from torch._guards import detect_fake_mode
from vllm.compilation.passes.inductor_pass import InductorPass
from vllm.compilation.passes.pass_manager import PostGradPassManager
from vllm.distributed import get_tp_group, model_parallel_is_initialized

import truesum.torch as ts
from truesum.engines.common import Job
from truesum.engines.vllm.communicator import tensor_parallel_team
from truesum.engines.vllm.hooks import around

_OURS = torch.ops.truesum
_NORMS = (torch.ops.vllm_ir.rms_norm.default, _OURS.rms_norm.default)
_ADD_NORMS = (torch.ops.vllm_ir.fused_add_rms_norm.default, _OURS.add_rms_norm.default)


class _Norm(NamedTuple):
    """A norm of h = sum + residual."""

    node: fx.Node
    weight: Any
    epsilon: float
    residual: fx.Node | None
    h: fx.Node  # The node that computes h. It is `node` if that gives both results.


def _arguments(node: fx.Node) -> dict[str, Any]:
    names = (argument.name for argument in node.target._schema.arguments)
    return {**dict(zip(names, node.args)), **node.kwargs}


def _read_norm(node: fx.Node, residual: fx.Node | None, h: fx.Node) -> _Norm | None:
    given = _arguments(node)
    if given.get("variance_size") is not None:
        return None
    return _Norm(node, given["weight"], given.get("epsilon", given.get("eps", 0)), residual, h)


def _norm_after(total: fx.Node) -> _Norm | None:
    h, residual = total, None
    if len(total.users) == 1:
        (user,) = total.users
        if user.target in _ADD_NORMS:
            given = _arguments(user)
            operands = [given["x"], given.get("x_residual", given.get("residual"))]
            others = [operand for operand in operands if operand is not total]
            return _read_norm(user, others[0], user) if len(others) == 1 else None
        # Models of the Transformers backend add the residual themselves.
        if user.target is torch.ops.aten.add.Tensor and not user.kwargs:
            others = [operand for operand in user.args if operand is not total]
            if len(others) == 1:
                h, residual = user, others[0]
    for user in h.users:
        if user.target in _NORMS and _arguments(user)["x"] is h:
            return _read_norm(user, residual, h)
    return None


def _fits(total: fx.Node, norm: _Norm) -> bool:
    """The kernel neither broadcasts nor converts, and its inputs must exist where h is made."""
    value = total.meta["val"]
    operands = [(norm.weight, value.shape[-1:])]
    if norm.residual is not None:
        operands.append((norm.residual, value.shape))
    return all(
        isinstance(node, fx.Node)
        and node < norm.h
        and getattr(node.meta.get("val"), "dtype", None) == value.dtype
        # Comparing symbolic sizes by value would constrain them.
        and str(node.meta["val"].shape) == str(shape)
        for node, shape in operands
    )


def _call(graph: fx.Graph, op: Any, *arguments: Any) -> fx.Node:
    node = graph.call_function(op, arguments)
    values = fx.map_arg(arguments, lambda argument: argument.meta["val"])
    with detect_fake_mode(values):
        node.meta["val"] = op(*values)
    return node


class NormFusion(InductorPass):  # type: ignore[misc]
    def __init__(self, job: Job, team: ts.Team, group_name: str) -> None:
        self._job, self._team, self._group_name = job, team, group_name

    def uuid(self) -> str:
        source = self.hash_source(Path(__file__).read_text())
        return f"{source} {self._job.cache_key} {self._team.handle} {self._group_name}"

    def __call__(self, graph: fx.Graph) -> None:
        for total in list(graph.nodes):
            if self._is_sum(total) and (norm := _norm_after(total)) and _fits(total, norm):
                self._fuse(graph, total, norm)

    def _is_sum(self, node: fx.Node) -> bool:
        if node.target is _OURS.row_parallel_linear.unordered:
            return _arguments(node)["bias"] is None
        if node.target is not torch.ops.vllm.all_reduce.default:
            return False
        dtype = node.meta["val"].dtype
        ours = _arguments(node)["group_name"] == self._group_name and self._job.takes(dtype)
        return ours and dtype in (torch.bfloat16, torch.float16)

    def _addends(self, graph: fx.Graph, total: fx.Node) -> tuple[fx.Node, int]:
        """Gives this rank's input to the sum, and the number of addends in it."""
        given = _arguments(total)
        if total.target is torch.ops.vllm.all_reduce.default:
            return given["tensor"], 1
        operands, count = (given["x"], given["weight"]), given["segments"] // self._team.size
        if count == 1:
            return _call(graph, _OURS.linear.default, *operands, None, 1), 1
        return _call(graph, _OURS.segment_products.default, *operands, count), count

    def _fuse(self, graph: fx.Graph, total: fx.Node, norm: _Norm) -> None:
        with graph.inserting_before(total):
            x, addends = self._addends(graph, total)
        with graph.inserting_before(norm.h):
            arguments = (self._team.handle, x, norm.weight, norm.epsilon, norm.residual, addends)
            fused = _call(graph, _OURS.all_reduce_rms_norm.unordered, *arguments)
            if norm.h is norm.node:
                norm.node.replace_all_uses_with(fused)
            else:
                for index, old in enumerate((norm.node, norm.h)):
                    old.replace_all_uses_with(_call(graph, operator.getitem, fused, index))
        for old in dict.fromkeys((norm.node, norm.h, total)):
            graph.erase_node(old)


def install(job: Job) -> None:
    def configure(configure_own: Any, manager: Any, config: Any) -> None:
        configure_own(manager, config)
        if model_parallel_is_initialized() and (team := tensor_parallel_team()) is not None:
            manager.add(NormFusion(job, team, get_tp_group().unique_name))

    around(PostGradPassManager, "configure", configure)
