"""The teams of truesum.torch. Run it under `truesum run`; four ranks then run every test together.

All ranks draw the same random numbers, and each takes its share of them.
"""

import ctypes
import functools
import itertools
import os
import sys
import threading
import unittest
from unittest import mock

import torch
import torch._dynamo
import torch.distributed as dist
import truesum.torch as ts
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint
from torch_case import BACKEND, DEVICE, TYPES, Case, gradients, integers, needs_gpu, normal, strided
from torch_ranks import RANKS, run_ranks
from truesum.engines import common

EPS = 1e-5
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


@functools.cache
def teams():
    """This rank's teams of 1, 2 and 4."""
    groups = [dist.new_subgroups(size)[0] for size in (1, 2)]
    return [ts.Team(group, DEVICE) for group in (*groups, None)]


def share(x, team, dim=0):
    return x.chunk(team.size, dim)[team.rank]


def addends_of(x, team):
    """This rank's part of the addends in x, as the sums take them."""
    mine = share(x, team)
    return mine[0] if len(mine) == 1 else mine, {"addends": len(mine)}


def finish():
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def sums_counted():
    """Those that the preloaded library puts in its summary."""
    count = ctypes.c_uint64()
    assert ctypes.CDLL(None).truesum_counter(b"calls.taken", ctypes.byref(count)) == 0
    return count.value


class Sums(Case):
    def test_round_once_at_any_size(self):
        shapes = ((8, 3, 5), (4,), (0, 2))
        for dtype, count, shape in itertools.product((*TYPES, torch.float32, *FP8), (4, 8), shapes):
            # The sums of these need under 24 bits, so the reference rounds only once.
            x = torch.randn(count, *shape).mul(2**14).round().div(2**14).to(dtype)
            expected, x = x.float().sum(0).to(DEVICE, dtype), x.to(DEVICE)
            for team in teams():
                mine, addends = addends_of(strided(x), team)
                whole = ts.all_reduce(mine, team, **addends)
                part = ts.reduce_scatter(mine.contiguous(), team, **addends)
                self.assert_equal(whole.float(), expected.float())
                self.assert_same([part], [share(whole, team)])

    def test_take_scalars_and_count_in_the_summary(self):
        team, before = teams()[-1], sums_counted()
        x = torch.tensor([2.0**30, 1, -(2.0**30), 1], device=DEVICE)[team.rank]
        self.assertEqual(ts.all_reduce(x, team).tolist(), 2)
        self.assertEqual(sums_counted(), before + 1)

    def test_follow_truesums_settings_but_not_nccls_block_limits(self):
        last_route = ctypes.CDLL(None).truesum_last_route
        last_route.restype = ctypes.c_char_p
        with ts.Team(device=DEVICE, settings={"TRUESUM_ROUTE": "host", "TRUESUM_MAX_BLOCKS": "3"}):
            blocks = 3 if DEVICE == "cuda" else 1  # The CPU never has more.
            self.assertRegex(last_route().decode(), f"route host.* up to {blocks} blocks")

    def test_have_the_gradients_of_one_rank(self):
        x = integers(4, 8, 3, grad=True)
        (expected,) = gradients(x.sum(0), x)
        for team in teams():
            mine, addends = addends_of(x, team)
            whole = gradients(ts.all_reduce(mine, team, **addends), mine)[0]
            part = ts.reduce_scatter(mine, team, **addends)
            parts = torch.autograd.grad(part, mine, share(expected[0], team))[0]
            self.assert_equal([whole, parts], [addends_of(expected, team)[0]] * 2)

    def test_with_a_norm_equal_the_two_apart(self):
        for dtype, rows, team in itertools.product(TYPES, ((2, 3), (0,)), teams()):
            shapes = ((4, *rows, 72), (72,), (*rows, 72))
            x, weight, residual = (normal(*shape, dtype=dtype, grad=True) for shape in shapes)
            mine, addends = addends_of(x, team)
            total = ts.all_reduce(mine, team, **addends)
            for inputs, apart in (
                ((mine, weight), (ts.rms_norm(total, weight, EPS), total)),
                ((mine, weight, residual), ts.rms_norm(total, weight, EPS, residual)),
            ):
                first, second, *rest = map(strided, inputs)
                fused = ts.all_reduce_rms_norm(first, team, second, EPS, *rest, **addends)
                self.assert_same(fused, apart)
                torch.testing.assert_close(
                    gradients(fused, inputs), gradients(apart, inputs), rtol=0.02, atol=0.02
                )

    def test_give_a_linear_layer_the_bits_of_one_rank(self):
        for dtype, segments, rows in itertools.product(TYPES, (4, 8), ((2, 5), (0,))):
            layer = nn.Linear(256, 24).to(DEVICE, dtype)
            x = normal(*rows, 256, dtype=dtype, grad=True)
            expected = ts.Linear.from_linear(layer, segments)(x)
            of_x, of_weight, of_bias = gradients(expected, (x, *layer.parameters()))
            for team in teams():
                part, mine = ts.Linear.from_linear(layer, segments, team), share(x, team, -1)
                y = part(mine)
                self.assert_same([y], [expected])
                torch.testing.assert_close(
                    gradients(y, (mine, *part.parameters())),
                    (share(of_x, team, -1), share(of_weight, team, 1), of_bias),
                    rtol=0.02,
                    atol=0.01,
                )

    @needs_gpu
    def test_replay_in_a_graph(self):
        x, weight, row = normal(16, 512), normal(512, 512), normal(512)
        for team in teams():

            def step(team=team):
                operands = share(x, team, 1), share(weight, team, 1)
                y = ts.linear(*operands, row, segments=8, team=team)
                own = 8 // team.size
                products = ts.segment_products(*operands, own)
                fused = ts.all_reduce_rms_norm(products, team, row, EPS, x, addends=own)
                return y, *fused, ts.reduce_scatter(y, team)

            self.assert_replays(step, x)
            team.check()


class Engines(Case):
    def test_an_engines_graph_has_only_plain_ops(self):
        """Inductor cannot cache the others."""
        targets = []

        def record(graph, _):
            targets.extend(node.target for node in graph.graph.nodes if node.op == "call_function")
            return graph

        x = integers(3)
        with common.job().make_team(dist.group.WORLD, DEVICE) as team:
            backend = aot_autograd(fw_compiler=record)
            result = torch.compile(ts.all_reduce, fullgraph=True, backend=backend)(x, team)
            self.assert_equal(result, RANKS * x)
        self.assertEqual(targets, [torch.ops.truesum.all_reduce.unordered])


class Compiled(Case):
    def setUp(self):
        super().setUp()
        self.team = teams()[1]
        if dist.get_rank() >= self.team.size:
            self.skipTest("compiling is slow, so only one pair does it")

    def test_pass_opcheck(self):
        ops, team = torch.ops.truesum, self.team
        x, weight, row = normal(2, 4, 8, grad=True), normal(8, 8, grad=True), normal(8, grad=True)
        self.assert_passes_opcheck(ops.all_reduce.default, team.handle, x, 2)
        self.assert_passes_opcheck(ops.reduce_scatter.default, team.handle, x, 2, team.size)
        self.assert_passes_opcheck(
            ops.all_reduce_rms_norm.unordered, team.handle, x, row, EPS, None, 2
        )
        self.assert_passes_opcheck(ops.row_parallel_linear.default, team.handle, x, weight, row, 4)

    def test_equal_eager_with_gradients_for_any_number_of_rows(self):
        team = self.team
        weight, row = share(normal(16, 32), team, 1).requires_grad_(), normal(16, grad=True)

        def layer(x):
            return ts.linear(x, weight, row, segments=8, team=team)

        def step(x):
            y = checkpoint(layer, x, use_reentrant=False)
            return *ts.all_reduce_rms_norm(x, team, row, EPS, y), ts.reduce_scatter(x, team)

        compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=BACKEND)
        for rows, stance in ((8, "default"), (20, "fail_on_recompile")):
            x = share(normal(rows, 32), team, 1).contiguous().requires_grad_()
            with torch.compiler.set_stance(stance):
                ours, theirs = compiled(x), step(x)
            self.assert_same(ours, theirs)
            inputs = (x, weight, row)
            torch.testing.assert_close(
                gradients(ours, inputs), gradients(theirs, inputs), rtol=0.02, atol=0.1
            )

    def test_keep_every_sum_and_their_order_where_ranks_differ(self):
        team = self.team

        def step(x, y):
            first, again, last = (ts.all_reduce(operand, team) for operand in (x, x, y))
            return (first, again) if team.rank else last

        x, y, before = integers(5), integers(5), sums_counted()
        result = torch.compile(step, fullgraph=True, backend="inductor")(x, y)
        self.assert_equal(result, (2 * x, 2 * x) if team.rank else 2 * y)
        self.assertEqual(sums_counted(), before + 3)


class Faults(Case):
    def assert_fails(self, team, cause):
        with self.assertRaisesRegex(ts.TeamError, cause):
            ts.all_reduce(integers(3), team)
            finish()
            team.check()
        self.assertRaisesRegex(ts.TeamError, cause, team.check)

    def test_name_what_is_wrong_and_leave_the_team_usable(self):
        team, x = teams()[-1], integers(6, 4)
        for error, message, call in (
            (TypeError, "not torch.float64", lambda: ts.all_reduce(x.double(), team)),
            (TypeError, "not NoneType", lambda: ts.reduce_scatter(x, None)),
            (ValueError, "start with 2 addends", lambda: ts.all_reduce(x, team, addends=2)),
            (ValueError, "addends is 0", lambda: ts.all_reduce(x, team, addends=0)),
            (ValueError, "among 4 ranks", lambda: ts.reduce_scatter(x, team)),
            (ValueError, "2 segments do not", lambda: ts.linear(x, x, segments=2, team=team)),
            (ValueError, "weight has", lambda: ts.all_reduce_rms_norm(x, team, x, EPS)),
            (ValueError, "4,?096", lambda: ts.all_reduce(integers(1025), team, addends=1025)),
        ):
            with self.assertRaisesRegex(error, message):
                call()
        if DEVICE == "cuda":
            self.assertRaisesRegex(ValueError, "x is on cpu", ts.all_reduce, x.cpu(), team)
        self.assert_equal(ts.all_reduce(x, team), RANKS * x)

    def test_a_call_that_one_rank_refuses_is_not_paired_with_its_next(self):
        with ts.Team(device=DEVICE) as team:
            if team.rank == 1:
                self.assertRaises(TypeError, ts.all_reduce, integers(3).long(), team)
            self.assert_fails(team, "disagree")

    def test_set_up_fails_on_all_ranks(self):
        for mistake, cause in (
            ({"device": "cuda:99"}, "rank 2: there is no device"),
            ({"device": "meta"}, "rank 2: .*not on meta"),
            ({"settings": {"TRUESUM_ROUTE": "best"}}, "TRUESUM_ROUTE"),
            ({"settings": {"TRUESUM_MODE": "fp32"}}, "disagree"),
        ):
            with self.assertRaisesRegex(ts.TeamError, cause) as caught:
                ts.Team(**{"device": DEVICE, **(mistake if dist.get_rank() == 2 else {})})
            self.assertNotIsInstance(caught.exception, ts.UnsupportedTeamError)

    def test_ranks_of_two_nodes_form_no_team(self):
        node = {"NCCL_HOSTID": str(dist.get_rank() // 2)}
        with self.assertRaisesRegex(ts.UnsupportedTeamError, "node"):
            ts.Team(device=DEVICE, settings=node)
        group, warn = dist.group.WORLD, mock.Mock()
        team = functools.partial(ts.Team, settings=node)
        with mock.patch.object(ts, "Team", team), mock.patch.object(common, "warn", warn):
            self.assertIsNone(common.Job(frozenset(), False, None).make_team(group, DEVICE))
            with self.assertRaisesRegex(common.Refusal, "node"):
                common.Job(frozenset(), True, None).make_team(group, DEVICE)
        warn.assert_called_once()

    def test_17_ranks_form_no_team(self):
        def gather(everyones, mine, _):
            everyones[:] = [mine] * 17

        with mock.patch.multiple(dist, get_world_size=lambda _: 17, all_gather_object=gather):
            self.assertRaisesRegex(ts.UnsupportedTeamError, "16 ranks", ts.Team, device=DEVICE)

    def test_ranks_agree_on_a_handle_whatever_teams_they_had(self):
        alone = dist.new_group([0])
        if dist.get_rank() == 0:
            ts.Team(alone, DEVICE).close()
        else:
            self.assertRaisesRegex(ValueError, "not a rank", ts.Team, alone)
        handles = [None] * RANKS
        with ts.Team(device=DEVICE) as team:
            dist.all_gather_object(handles, team.handle)
        self.assertEqual(handles, [team.handle] * RANKS)
        team.close()
        self.assert_fails(team, "closed")

    def test_another_thread_can_abort(self):
        with ts.Team(device=DEVICE) as team:
            if team.rank == 0:
                threading.Timer(0.1, team.abort).start()
                self.assert_fails(team, "aborted")
            dist.barrier()

    @unittest.skipIf(DEVICE == "cuda", "PyTorch cannot use a GPU after a fork")
    def test_a_forked_child_cannot_harm_a_team(self):
        team, x = teams()[-1], integers(3)
        if (child := os.fork()) == 0:
            try:
                self.assert_fails(team, "fork")
                team.close()
                os._exit(0)
            finally:
                os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.assert_equal(ts.all_reduce(x, team), RANKS * x)


class LastWords(Case):
    """This runs last, since the last rank then exits, with its teams open."""

    def test_a_lost_rank_fails_the_others_sums(self):
        team = teams()[-1]
        finish()
        dist.barrier()
        if team.rank != RANKS - 1:
            Faults.assert_fails(self, team, f"rank {RANKS - 1}")


if __name__ == "__main__":
    os.environ.update(NCCL_MAX_CTAS="1", NCCL_MAX_NCHANNELS="1", NCCL_MAX_NRINGS="1")
    sys.exit(run_ranks([*(sys.argv[1:] or ["Sums", "Engines", "Compiled", "Faults"]), "LastWords"]))
