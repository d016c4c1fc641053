"""truesum.torch beside PyTorch's own operators, on $TEST_DEVICE."""

import datetime
import itertools
import os
import subprocess
import sys
import tempfile
import unittest

import torch
import torch.distributed as dist
import truesum.torch as ts
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.placement_types import _StridedShard
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch_case import BACKEND, BOTH, DEVICE, TYPES, Case, gradients, integers, needs_gpu
from truesum.torch.launch import launch

RANKS = 3
TIMEOUT = datetime.timedelta(seconds=60)


def patterns(dtype, *shape):
    return torch.randint(-(2**15), 2**15, shape, dtype=torch.int16).view(dtype).to(DEVICE)


def reference(x, dim=-1, descending=False):
    """PyTorch's sort on the CPU, with every element's own bits."""
    indices = torch.sort(x.detach().cpu(), dim=dim, descending=descending, stable=True).indices
    indices = indices.to(DEVICE)
    bits = torch.int32 if x.dtype == torch.float32 else torch.int16
    return x.detach().view(bits).gather(dim, indices).view(x.dtype), indices


class Sorts(Case):
    def test_equal_pytorchs_on_all_patterns(self):
        for dtype, descending in itertools.product(TYPES, BOTH):
            x = (torch.randperm(2**17) % 2**16).to(DEVICE, torch.int16).view(dtype)
            self.assert_same(ts.sort(x, descending=descending), reference(x, 0, descending))
            x = x[~x.isnan()]
            theirs = torch.sort(x, descending=descending, stable=True)
            self.assert_same(ts.sort(x, descending=descending), theirs)

    def test_take_any_dim_and_any_strides(self):
        whole = integers(6, 10, 14)
        views = (whole, whole.permute(2, 0, 1), whole[::2, 1:, ::3], whole[:1].expand(4, -1, -1))
        for x, dim, largest in itertools.product(views, (0, 1, 2, -1), BOTH):
            expected = reference(x, dim, largest)
            self.assert_same(ts.sort(x, dim, largest), expected)
            self.assert_same(ts.topk(x, 3, dim, largest), [t.narrow(dim, 0, 3) for t in expected])

    def test_take_float32(self):
        x = patterns(torch.float32, 3, 10_000, 4)
        for dim, largest in itertools.product((0, 1, 2), BOTH):
            expected = reference(x, dim, largest)
            self.assert_same(ts.sort(x, dim, largest), expected)
            self.assert_same(ts.topk(x, 2, dim, largest), [t.narrow(dim, 0, 2) for t in expected])

    def test_see_a_lazy_negation(self):
        x = torch.complex(*integers(2, 9, dtype=torch.float32) + 0.5).conj().imag
        self.assert_same(ts.sort(x), reference(x.resolve_neg()))

    def test_take_scalars_and_empty_inputs(self):
        for x in (integers(), integers(0), integers(3, 0), integers(0, 3)):
            self.assert_same(ts.sort(x), torch.sort(x, stable=True))
        self.assert_same(ts.topk(integers(2, 5), 0), torch.topk(integers(2, 5), 0))
        self.assertEqual(ts.topk(integers(), 1).indices.shape, ())

    def test_take_pytorchs_keywords(self):
        x = integers(3, 9)
        for flag in BOTH:
            self.assert_same(ts.sort(x, stable=flag), reference(x))
            self.assert_same(ts.topk(x, k=9, sorted=flag), reference(x, -1, True))

    def test_compile_where_the_length_depends_on_the_data(self):
        def step(x):
            return ts.topk(x[x > 0], 3)

        compiled, x = torch.compile(step, fullgraph=True, backend=BACKEND), integers(40)
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            self.assert_same(compiled(x), step(x))
            self.assertRaises(RuntimeError, compiled, -x.abs())

    def test_send_gradients_to_the_chosen_elements(self):
        x, weights = integers(7, 5, grad=True), integers(3, 5)
        theirs = torch.sort(x, dim=0, descending=True, stable=True).values[:3]
        expected = torch.autograd.grad(theirs, x, weights)
        for ours in (ts.topk(x, 3, 0).values, ts.sort(x, 0, True).values[:3]):
            self.assertTrue(torch.equal(torch.autograd.grad(ours, x, weights)[0], expected[0]))

    def test_give_values_that_may_change_in_place(self):
        x = integers(3, 4, grad=True)
        values = ts.topk(x, 2).values
        values /= 2
        self.assertEqual(torch.autograd.grad(values.sum(), x)[0].sum(), 3)


class IndexAdds(Case):
    def test_round_once(self):
        for dtype in TYPES:
            # These need under 53 bits, and their sums under 24, so the reference rounds only once.
            target, source = (torch.randn(n, 24).mul(256).round().div(256) for n in (9, 3000))
            target, source = target.to(DEVICE, dtype), source.to(DEVICE, dtype)
            index = torch.randint(8, (3000,), device=DEVICE)
            expected = target.double().index_add(0, index, source.double()).to(dtype)
            self.assert_same([ts.index_add_(target, 0, index, source)], [expected])

    def test_take_any_dim_any_strides_and_int32(self):
        for dim, atomic in itertools.product((0, 1, -1), BOTH):
            whole = integers(8, 4, 4)
            expected = whole.clone()
            source = integers(4, 4, 4).transpose(0, 2)
            index = torch.tensor([3, 9, 0, 9, 3, 9, 1, 9], dtype=torch.int32, device=DEVICE)[::2]
            expected[::2].index_add_(dim, index, source)
            ts.index_add_(whole[::2], dim, index, source, atomic=atomic)
            self.assertTrue(torch.equal(whole, expected))

    def test_take_alpha_and_float32(self):
        index = torch.tensor([2, 0, 2], device=DEVICE)
        for dtype, alpha in itertools.product((*TYPES, torch.float32), (-1, 0.25, 0)):
            target, source = integers(4, 5, dtype=dtype), integers(3, 5, dtype=dtype, grad=True)
            ours, theirs = (
                (y := add(target.clone(), 0, index, source, alpha=alpha), *gradients(y, source))
                for add in (ts.index_add_, torch.Tensor.index_add_)
            )
            self.assert_equal(ours, theirs)

    def test_take_a_source_between_the_targets_elements(self):
        both, index = integers(4, 6), torch.tensor([1, 1, 0, 3], device=DEVICE)
        expected = both[:, ::2].index_add(0, index, both[:, 1::2])
        self.assert_equal(ts.index_add_(both[:, ::2], 0, index, both[:, 1::2]), expected)

    def test_match_pytorch_on_seeded_views_and_leave_other_rows_bits(self):
        for trial in range(200):
            shape, dim = torch.randint(1, 25, (3,)).tolist(), trial % 3
            target = integers(*shape, dtype=TYPES[trial % 2]).permute(torch.randperm(3).tolist())
            index = torch.randint(target.size(dim), (trial % 10,), device=DEVICE)
            source = target.index_select(dim, index).abs()
            target.abs_()
            unnamed = [row for row in range(target.size(dim)) if row not in index]
            expected = target.index_add(dim, index, source)
            for x in (target, expected):
                x.view(torch.int16).movedim(dim, 0)[unnamed] = -2  # This NaN is not a sum's.
            self.assert_same([ts.index_add_(target, dim, index, source)], [expected])

    def test_write_only_the_named_rows(self):
        """A write to the table's read-only half would end the process."""
        program = """
import ctypes, itertools, mmap, torch, truesum.torch as ts
page = mmap.PAGESIZE
memory = mmap.mmap(-1, 4 * page)
table = torch.frombuffer(memory, dtype=torch.bfloat16).view(4, -1)
half = ctypes.c_void_p(table[2].data_ptr()), ctypes.c_size_t(2 * page)
assert ctypes.CDLL(None).mprotect(*half, mmap.PROT_READ) == 0
for step, count, grad in itertools.product((1, 2), (2, 6), (False, True)):
    target = table[:, ::step].detach()
    source = torch.ones(count, target.size(1), dtype=table.dtype, requires_grad=grad)
    ts.index_add_(target, 0, torch.arange(count) % 2, source)
assert table[:, :2].tolist() == [[16, 8], [16, 8], [0, 0], [0, 0]]
"""
        self.assertEqual(subprocess.run([sys.executable, "-c", program]).returncode, 0)

    def test_leave_a_leaf_unchanged_that_autograd_protects(self):
        leaf, index = integers(3, grad=True), torch.tensor([0], device=DEVICE)
        before = leaf.clone()
        with self.assertRaisesRegex(RuntimeError, "leaf"):
            ts.index_add_(leaf, 0, index, integers(1) + 9)
        self.assert_same([leaf], [before])

    def test_have_pytorchs_first_and_second_gradients_through_a_view(self):
        x, source = integers(4, 3, grad=True), integers(3, 3, grad=True)
        index, results = torch.tensor([1, 0, 1], device=DEVICE), []
        for add in (ts.index_add_, torch.Tensor.index_add_):
            base = x * 1
            view = add(base[1::2], 0, index, source)
            loss = (base * base).sum() + view.sum()
            first = torch.autograd.grad(loss, (x, source), create_graph=True)
            results.append(first + torch.autograd.grad(first[1].sum(), (x, source)))
        self.assert_equal(*results)

    def test_have_pytorchs_gradients(self):
        target, source = integers(3, 5, grad=True), integers(3, 4, grad=True)
        index, weights = torch.tensor([4, 0, 4, 2], device=DEVICE), integers(3, 5)
        ours, theirs = (
            torch.autograd.grad(add(target * 2, 1, index, source), (target, source), weights)
            for add in (ts.index_add_, torch.Tensor.index_add_)
        )
        self.assert_same(ours, theirs)

    def test_tell_autograd_that_the_target_has_changed(self):
        for rows, dim in itertools.product((3, 20), (0, 1)):
            x, target = integers(rows, 3, grad=True), integers(rows, 3)
            product, source = x * target, target.narrow(dim, 0, 1).clone()
            ts.index_add_(target, dim, torch.tensor([0], device=DEVICE), source)
            self.assertRaisesRegex(RuntimeError, "modified by an inplace", product.sum().backward)

    def test_report_a_bad_index(self):
        """On a GPU that is an assertion, which ends the process's use of CUDA."""
        program = f"""
import torch, truesum.torch as ts
x = torch.ones(3, dtype=torch.bfloat16, device={DEVICE!r})
print(ts.index_add_(x, 0, torch.tensor([0, 3, 1], device=x.device), x.clone()))
"""
        result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("out of range", result.stdout + result.stderr)


class CustomOps(Case):
    def test_name_what_is_wrong(self):
        x, index = integers(2, 3), torch.tensor([0, 1], device=DEVICE)
        for error, message, call in (
            (TypeError, "float16 or float32, not torch.float64", lambda: ts.sort(x.double())),
            (TypeError, "not torch.int64", lambda: ts.topk(index, 1)),
            (ValueError, "k is 4", lambda: ts.topk(x, 4)),
            (ValueError, "k is -1", lambda: ts.topk(x, -1)),
            (NotImplementedError, "forward-mode", lambda: torch.func.jvp(ts.sort, (x,), (x,))),
            (IndexError, "out of range", lambda: ts.sort(x, 2)),
            (TypeError, "source is torch.float16", lambda: ts.index_add_(x, 0, index, x.half())),
            (TypeError, "int32 or int64", lambda: ts.index_add_(x, 0, x[0], x.clone())),
            (ValueError, "source has the shape", lambda: ts.index_add_(x, 1, index, x.clone())),
            (ValueError, "overlaps source", lambda: ts.index_add_(x, 0, index, x)),
            (ValueError, "share an", lambda: ts.index_add_(x[:1].expand(2, 3), 0, index, -x)),
        ):
            with self.assertRaisesRegex(error, message):
                call()

    def test_pass_opcheck(self):
        ops, index = torch.ops.truesum, torch.tensor([2, 0, 2], device=DEVICE)
        x, source = integers(4, 6, grad=True), integers(4, 3, grad=True)
        for op, arguments in (
            (ops.sort, (x, 0, True)),
            (ops.sort, (x.detach().t(), -1, False)),
            (ops.topk, (x, 2, 1, True)),
            (ops.index_add, (x, 1, index, source, False)),
            (ops.index_add_, (x.detach(), 1, index, source.detach(), False)),
        ):
            self.assert_passes_opcheck(op, *arguments)

    def test_compile_without_a_graph_break(self):
        def step(x, table):
            values, indices = ts.topk(x * 2, 3)
            ts.index_add_(table, 0, indices.flatten(), values.detach().flatten())
            return ts.index_add_(ts.sort(x, 0).values * 1, 1, indices[0], values)

        compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=BACKEND)
        for shape in ((4, 9), (5, 20)):
            x, results = integers(*shape, grad=True), []
            for function in (compiled, step):
                table = torch.zeros_like(x[0], requires_grad=False)
                output = function(x, table)
                results.append((output, table, *torch.autograd.grad(output.sum(), x)))
            self.assert_same(*results)

    def test_compile_a_change_to_an_input_that_then_reads_itself(self):
        def step(x, index, source):
            ts.index_add_(x, 0, index, source)
            x.add_(x.flip(0))

        x, index = integers(5000, 16), torch.tensor([1, 4998, 1], device=DEVICE)
        expected, source = x.clone(), integers(3, 16)
        step(expected, index, source)
        torch.compile(step, fullgraph=True)(x, index, source)
        self.assert_equal(x, expected)

    def test_show_in_a_trace(self):
        graph = make_fx(lambda x: tuple(ts.topk(x, 2)))(integers(3, 4))
        x = integers(3, 4)
        self.assert_same(graph(x), ts.topk(x, 2))

    @needs_gpu
    def test_replay_in_a_graph(self):
        def step():
            values, indices = ts.topk(x, 40)
            table = ts.index_add_(torch.zeros_like(x[0]), 0, indices.flatten(), values.flatten())
            return *ts.sort(x), table

        x = integers(4, 30_000)
        step()
        self.assert_replays(step, x)


@needs_gpu
class Huge(Case):
    """More than 2^31 elements."""

    COUNT = 2**31 + 2**20

    def tearDown(self):
        torch.cuda.empty_cache()

    def test_sort_and_top_k(self):
        x = torch.empty(self.COUNT, dtype=torch.bfloat16, device=DEVICE).normal_()
        x[-5] = 100
        for rows in (1, 2**10, 2**20):
            keys = x.view(rows, -1)
            values, indices = ts.sort(keys, descending=True)
            self.assertEqual(indices[-1, 0], keys.size(1) - 5)
            self.assert_same([values], [keys.gather(1, indices)])
            # Equal values in rising columns also show that no column comes twice.
            ordered = (values[:, :-1] == values[:, 1:]) & (indices[:, :-1] < indices[:, 1:])
            self.assertTrue(ordered.logical_or_(values[:, :-1] > values[:, 1:]).all())
            self.assert_same(ts.topk(keys, 50), (values[:, :50], indices[:, :50]))
            alone, shape = torch.empty_like(keys), (rows, keys.size(1), 1, keys.size(1))
            arguments = (0, keys.data_ptr(), *shape, 1, alone.data_ptr(), None)
            launch("truesum_top_k_along", keys.get_device(), arguments)
            self.assert_same([alone], [values])
            del values, indices, ordered, alone

    def test_index_add(self):
        rows = self.COUNT // 1024
        source = torch.empty(rows, 1024, dtype=torch.bfloat16, device=DEVICE).normal_()
        backwards = torch.arange(rows - 1, -1, -1, device=DEVICE)
        for atomic in BOTH:
            target = ts.index_add_(torch.ones_like(source), 0, backwards, source, atomic=atomic)
            self.assertTrue(torch.equal(target, source[backwards] + 1))
        index = torch.zeros(self.COUNT, dtype=torch.int64, device=DEVICE)
        cell = ts.index_add_(source.new_zeros(1), 0, index, source.fill_(1).flatten())
        self.assertEqual(cell.item(), 2**31)


class Shards(Case):
    def test_give_the_whole_rows_result(self):
        with tempfile.TemporaryDirectory() as folder:
            commands = [[sys.executable, __file__, "rank", str(r), folder] for r in range(RANKS)]
            ranks = [subprocess.Popen(command) for command in commands]
            self.assertEqual([rank.wait() for rank in ranks], [0] * RANKS)

    def test_add_to_the_rows_that_fsdp_over_tensor_parallelism_leaves_a_rank(self):
        """No data travels, so the other three ranks need not exist."""
        dist.init_process_group("fake", rank=1, world_size=4, store=FakeStore())
        self.addCleanup(dist.destroy_process_group)
        mesh = init_device_mesh(DEVICE, (2, 2))
        x, source, index = integers(8, 4), integers(8, 4), torch.randperm(8).to(DEVICE)
        for dim in (0, 1):
            placements = (_StridedShard(dim, split_factor=2), Shard(dim))
            table, expected = (
                DTensor.from_local(whole, mesh).redistribute(placements=placements)
                for whole in (x.clone(), x.index_add(0, index, source))
            )
            self.assert_equal(
                ts.index_add_(table, 0, index, source).to_local(), expected.to_local()
            )


def check_dtensors(case):
    mesh = init_device_mesh(DEVICE, (RANKS,))
    x, source = integers(7, 5, grad=True), integers(4, 5, grad=True)
    index = torch.tensor([6, 0, 6, 1], device=DEVICE)

    def step(x, source):
        added = ts.index_add_(x * 2, 0, index, source, alpha=2)
        return (*ts.sort(added, 0), *ts.topk(added, 2))

    def results(run, *inputs):
        outputs = run(*inputs)
        loss = (outputs[0] * outputs[1]).sum() + outputs[2].sum()
        return (*outputs, *torch.autograd.grad(loss, inputs))

    def spread(whole, placement):
        part = distribute_tensor(whole.detach().clone(), mesh, [placement])
        return part.requires_grad_(whole.requires_grad)

    expected = results(step, x, source)
    for placement in (Replicate(), Shard(0), Shard(1)):
        ours = results(step, spread(x, placement), spread(source, Shard(0)))
        case.assert_equal([part.full_tensor() for part in ours], list(expected))
        table = spread(x.detach(), placement)
        ts.index_add_(table, 0, spread(index, Shard(0)), source.detach())
        case.assert_equal(table.full_tensor(), x.index_add(0, index, source))
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    ours = results(compiled, spread(x, Shard(1)), spread(source, Replicate()))
    case.assert_equal([part.full_tensor() for part in ours], list(expected))
    with case.assertRaisesRegex(TypeError, "target is not"):
        ts.index_add_(x.detach(), 0, index, spread(source, Replicate()))


def check_shards(rank, folder):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", NCCL_HOSTID=str(rank))
    dist.init_process_group(
        "nccl" if DEVICE == "cuda" else "gloo",
        store=dist.FileStore(f"{folder}/store", RANKS),
        rank=rank,
        world_size=RANKS,
        timeout=TIMEOUT,
    )
    case = Case()
    case.setUp()
    splits = ((10, 10, 10), (1, 27, 2), (0, 30, 0), (4, 0, 26))
    for sizes, k, largest in itertools.product(splits, (0, 1, 7, 30), BOTH):
        worst = torch.full((30, 2), -torch.inf if largest else torch.nan, device=DEVICE)
        for x in (
            integers(30, 4),
            patterns(torch.float16, 30, 3),
            worst.bfloat16(),
            worst,
            patterns(torch.float32, 30, 4),
        ):
            ours = ts.sharded_topk(x.split(sizes)[rank], k, dim=0, largest=largest)
            case.assert_same(ours, [t[:k] for t in reference(x, 0, largest)])

    def sample(x):
        return ts.sharded_topk(x, 7, dist.group.WORLD).values

    whole, weights = integers(2, 30, grad=True), integers(2, 7)
    expected = torch.autograd.grad(ts.topk(whole, 7).values, whole, weights)[0]
    shard = whole.detach().split(splits[1], 1)[rank].clone().requires_grad_()
    compiled = torch.compile(sample, fullgraph=True, dynamic=True, backend="aot_eager")
    for function in (sample, compiled):
        gradient = torch.autograd.grad(function(shard), shard, weights)[0]
        case.assertTrue(torch.equal(gradient, expected.split(splits[1], 1)[rank]))
    arguments = (shard, 7, 1, True, rank, RANKS, dist.group.WORLD.group_name)
    torch.library.opcheck(torch.ops.truesum.sharded_topk, arguments)

    def sample_on_rank_zero(x):
        indices = ts.sharded_topk(x, 2).indices
        return indices if rank == 0 else None

    backend = "inductor" if rank == 1 else "aot_eager"
    ours = torch.compile(sample_on_rank_zero, fullgraph=True, backend=backend)(shard)
    case.assertTrue(rank != 0 or torch.equal(ours, ts.topk(whole, 2).indices))

    def call_the_op(x):
        indices = torch.ops.truesum.sharded_topk(x, *arguments[1:])[1]
        return indices if rank == 0 else x + 1

    ours = torch.compile(call_the_op, fullgraph=True, backend="aot_eager")(shard)
    case.assertTrue(rank != 0 or torch.equal(ours, ts.topk(whole, 7).indices))

    check_dtensors(case)
    pair = dist.new_group([0, 2], timeout=TIMEOUT)
    if rank != 1:
        ours = ts.sharded_topk(whole.split((11, 19), 1)[rank // 2], 12, pair)
        case.assert_same(ours, ts.topk(whole, 12))
    # Unlike those of team_test.py, this team has no preload, and on a GPU it has NCCL's group.
    with ts.Team(device=DEVICE, settings={"NCCL_HOSTID": "one node"}) as team:
        case.assert_equal(ts.all_reduce(weights, team), RANKS * weights)
    if DEVICE == "cpu":
        with case.assertRaisesRegex(RuntimeError, "k is larger"):
            ts.sharded_topk(shard, 31)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    if sys.argv[1:2] == ["rank"]:
        check_shards(int(sys.argv[2]), sys.argv[3])
    else:
        unittest.main()
