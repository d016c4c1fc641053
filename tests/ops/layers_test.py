"""The linear layer and the norm of truesum.torch, on one rank."""

import copy
import itertools
import unittest

import torch
import truesum.torch as ts
from torch import nn
from torch_case import (
    BACKEND,
    BOTH,
    DEVICE,
    TYPES,
    Case,
    gradients,
    integers,
    needs_gpu,
    normal,
    strided,
)

EPS = 1e-5


def plain_products(x, weight, segments):
    pairs = zip(x.chunk(segments, -1), weight.chunk(segments, 1))
    return torch.stack([nn.functional.linear(*pair) for pair in pairs])


def plain_norm(h, weight):
    return h * (h.square().mean(-1, keepdim=True) + EPS).rsqrt() * weight


class LinearLayers(Case):
    def test_equal_pytorchs_where_nothing_rounds(self):
        for dtype, rows in itertools.product(TYPES, ((), (3,), (2, 1, 5), (0,), (2, 0))):
            x, weight, bias = (
                integers(*shape, dtype=dtype, grad=True) for shape in ((*rows, 12), (5, 12), (5,))
            )
            for ours, theirs, inputs in (
                (ts.linear(x, weight), nn.functional.linear(x, weight), (x, weight)),
                (
                    ts.linear(*map(strided, (x, weight, bias)), segments=4),
                    nn.functional.linear(x, weight, bias),
                    (x, weight, bias),
                ),
                (ts.segment_products(x, weight, 3), plain_products(x, weight, 3), (x, weight)),
            ):
                self.assert_equal(ours, theirs)
                self.assert_equal(gradients(ours, inputs), gradients(theirs, inputs))

    def test_round_the_sum_of_the_segments_once_in_any_batch(self):
        x, weight, bias = normal(37, 256), normal(24, 256), normal(24)
        y = ts.linear(x, weight, bias, segments=8)
        total = ts.segment_products(x, weight, 8).double().sum(0)
        self.assert_same([y], [total.to(x.dtype) + bias])
        self.assert_same([y[5, 8:]], [ts.linear(x[5], weight[8:], bias[8:], segments=8)])
        self.assertFalse(torch.equal(y, ts.linear(x, weight, bias)))

    def test_give_only_the_gradients_that_are_needed(self):
        for needs in list(itertools.product(BOTH, repeat=3))[1:]:
            shapes = ((3, 8), (5, 8), (5,))
            operands = [integers(*shape, grad=grad) for shape, grad in zip(shapes, needs)]
            inputs = [operand for operand in operands if operand.requires_grad]
            ours, theirs = (f(*operands) for f in (ts.linear, nn.functional.linear))
            self.assert_equal(gradients(ours, inputs), gradients(theirs, inputs))

    def test_follow_autocast(self):
        layer, x = ts.Linear(16, 4, device=DEVICE), normal(3, 16, dtype=torch.float32)
        compiled = torch.compile(layer, fullgraph=True, backend=BACKEND)
        for dtype, function in zip(TYPES, (layer, compiled)):
            with torch.autocast(DEVICE, dtype):
                y = function(x)
            cast = (operand.to(dtype) for operand in (x, layer.weight, layer.bias))
            self.assert_same([y], [ts.linear(*cast, segments=8)])
            self.assertEqual(gradients(y, layer.weight)[0].dtype, torch.float32)

    def test_take_the_place_of_an_nn_linear(self):
        theirs, x = nn.Linear(24, 5, device=DEVICE, dtype=torch.bfloat16).eval(), normal(2, 24)
        ours = ts.Linear.from_linear(theirs, segments=3)
        self.assertEqual(*([id(p) for p in layer.parameters()] for layer in (ours, theirs)))
        self.assertEqual(list(ours.state_dict()), ["weight", "bias"])
        self.assertFalse(ours.training)
        expected = ts.linear(x, theirs.weight, theirs.bias, segments=3)
        self.assert_same([ours(x), copy.deepcopy(ours)(x)], [expected] * 2)


class Norms(Case):
    def test_are_close_to_pytorchs_with_their_gradients(self):
        for dtype, rows, adds in itertools.product(TYPES, ((), (2, 3), (0,)), BOTH):
            shapes = [(*rows, 70), (70,)] + [(*rows, 70)] * adds
            inputs = [normal(*shape, dtype=dtype, grad=True) for shape in shapes]
            x, weight, *residual = map(strided, inputs)
            ours = ts.rms_norm(x, weight, EPS, *residual)
            h = x + residual[0] if adds else x
            y = plain_norm(h.float(), weight).to(dtype)
            theirs = (y, h) if adds else y
            close = {"rtol": 2 * torch.finfo(dtype).eps, "atol": 4 * torch.finfo(dtype).eps}
            torch.testing.assert_close(ours, theirs, **close)
            torch.testing.assert_close(gradients(ours, inputs), gradients(theirs, inputs), **close)

    def test_give_a_row_the_same_bits_in_any_batch(self):
        x, weight, residual = normal(300, 264), normal(264), normal(300, 264)
        y, h = ts.rms_norm(x, weight, EPS, residual)
        self.assert_same([h, y], [x + residual, ts.rms_norm(h, weight, EPS)])
        self.assert_same([y[7], h[7]], ts.rms_norm(x[7], weight, EPS, residual[7]))


class LayerOps(Case):
    def test_name_what_is_wrong(self):
        x, w, row = normal(2, 6), normal(4, 6), normal(6)
        for error, message, call in (
            (TypeError, "not torch.float32", lambda: ts.linear(x.float(), w.float())),
            (TypeError, "weight is torch.float16", lambda: ts.linear(x, w.half())),
            (ValueError, r"\[6, 4\], but needs \[6, 6\]", lambda: ts.linear(x, w.t())),
            (ValueError, "bias has the shape", lambda: ts.linear(x, w, row)),
            (ValueError, "weight is on meta", lambda: ts.linear(x, w.to("meta"))),
            (ValueError, "weight exactly two", lambda: ts.linear(x, row)),
            (ValueError, "6 input features.* 4 segments", lambda: ts.linear(x, w, segments=4)),
            (ValueError, "into 0 segments", lambda: ts.segment_products(x, w, 0)),
            (ValueError, "into 8 segments", lambda: ts.Linear(6, 4)),
            (TypeError, "not str", lambda: ts.linear(x, w, team="world")),
            (NotImplementedError, "forward", lambda: torch.func.jvp(ts.linear, (x, w), (x, w))),
            (TypeError, "weight is torch.float32", lambda: ts.rms_norm(x, row.float(), EPS)),
            (ValueError, "residual has the shape", lambda: ts.rms_norm(x, row, EPS, row)),
            (ValueError, "eps is -1", lambda: ts.rms_norm(x, row, -1)),
            (ValueError, "scalar", lambda: ts.rms_norm(row[0], row, EPS)),
        ):
            with self.assertRaisesRegex(error, message):
                call()

    def test_pass_opcheck(self):
        ops, x = torch.ops.truesum, normal(2, 3, 8, grad=True)
        weight, row = normal(8, 8, grad=True), normal(8, grad=True)
        self.assert_passes_opcheck(ops.linear, x, weight, row, 2)
        self.assert_passes_opcheck(ops.segment_products, x, weight, 2)
        self.assert_passes_opcheck(ops.rms_norm, x.detach().transpose(0, 1), row, EPS)
        self.assert_passes_opcheck(ops.add_rms_norm, x, row, EPS, normal(2, 3, 8, grad=True))

    def test_compile_once_for_any_number_of_rows(self):
        layer = ts.Linear(32, 32, device=DEVICE, dtype=torch.bfloat16)
        weight = normal(32, grad=True)

        def step(x):
            return ts.rms_norm(layer(ts.rms_norm(x, weight, EPS)), weight, EPS, x)

        compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=BACKEND)
        for rows, stance in ((3, "default"), (10, "fail_on_recompile")):
            x = normal(rows, 32, grad=True)
            with torch.compiler.set_stance(stance):
                ours, theirs = compiled(x), step(x)
            self.assert_same(ours, theirs)
            inputs = (x, weight, *layer.parameters())
            torch.testing.assert_close(
                gradients(ours, inputs), gradients(theirs, inputs), rtol=0.02, atol=0.1
            )

    @needs_gpu
    def test_replay_in_a_graph(self):
        x, weight, row = normal(33, 512), normal(512, 512), normal(512)

        def step():
            y = ts.linear(x, weight, row, segments=8)
            return *ts.rms_norm(y, row, EPS, x), ts.segment_products(x, weight, 2)

        self.assert_replays(step, x)


if __name__ == "__main__":
    unittest.main()
