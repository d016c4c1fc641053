"""What the tests of truesum.torch share. They run on $TEST_DEVICE."""

import os
import unittest

import torch

DEVICE = os.environ["TEST_DEVICE"]
# On the CPU, Inductor spends many seconds in the C++ compiler.
BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"
TYPES = (torch.bfloat16, torch.float16)
BOTH = (False, True)
needs_gpu = unittest.skipUnless(DEVICE == "cuda", "needs a GPU")


def integers(*shape, dtype=torch.bfloat16, grad=False):
    """Many are equal, and their sums do not round."""
    return torch.randint(-4, 5, shape).to(DEVICE, dtype).requires_grad_(grad)


def normal(*shape, dtype=torch.bfloat16, grad=False):
    return torch.randn(shape).to(DEVICE, dtype).requires_grad_(grad)


def strided(x):
    """The same values, in a tensor that is not contiguous."""
    return torch.stack((x, x), -1)[..., 0]


def gradients(outputs, inputs):
    """Those of a loss that depends only on the outputs' shapes, apart from their values."""
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randint(-2, 3, y.shape, generator=generator).to(y) for y in outputs]
    return torch.autograd.grad(outputs, inputs, weights)


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def assert_same(self, actual, expected):
        self.assertEqual(len(actual), len(expected))
        for ours, theirs in zip(actual, expected):
            self.assertEqual((ours.dtype, ours.shape), (theirs.dtype, theirs.shape))
            bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[ours.itemsize]
            self.assertTrue(torch.equal(ours.view(bits), theirs.view(bits)), (ours, theirs))

    def assert_equal(self, actual, expected):
        """Unlike assert_same, takes -0 for 0."""
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def assert_passes_opcheck(self, op, *arguments):
        self.assertEqual(set(torch.library.opcheck(op, arguments).values()), {"SUCCESS"})

    def assert_replays(self, step, x):
        """A graph of step() gives the eager results, also after x has changed."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = step()
        for _ in range(3):
            x.copy_(normal(*x.shape))
            graph.replay()
            self.assert_same(outputs, step())
