"""Checks of invariance, and measures of speed, for any engine.

They take a function complete(prompts, new_tokens, logprobs), which decodes lists of token numbers
greedily in one batch, past any end token, and returns a Completion for each. `logprobs` is None,
"output", or "all" to score the prompts too.
"""

import math
import random
import statistics
import time
from dataclasses import dataclass

# Engines change kernels at such numbers of rows as 16, 64 and 256.
_LENGTHS = (1, 7, 33, 130, 300, 700)
_NEW_TOKENS = 24


@dataclass(frozen=True)
class Completion:
    tokens: list  # The new ones.
    logprobs: list  # With "all", those of the prompt from its second token on come first.


def random_prompts(lengths, vocabulary, seed):
    generator = random.Random(seed)
    return [[generator.randrange(3, vocabulary) for _ in range(length)] for length in lengths]


def observe(complete, vocabulary):
    """Decodes the same prompts alone and in a batch, and scores the results again as prompts."""
    prompts = random_prompts(_LENGTHS, vocabulary, seed=1)
    others = random_prompts(range(5, 200, 10), vocabulary, seed=2)
    alone = [complete([prompt], _NEW_TOKENS, "output")[0] for prompt in prompts]
    batched = complete(others + prompts, _NEW_TOKENS, "output")[len(others) :]
    texts = [prompt + reply.tokens for prompt, reply in zip(prompts, alone)]
    scored = [
        Completion(reply.tokens, scores.logprobs[-1 - _NEW_TOKENS : -1])
        for reply, scores in zip(alone, complete(texts, 1, "all"))
    ]
    views = {"alone": alone, "in a batch": batched, "as a prompt": scored}
    for reply in (reply for view in views.values() for reply in view):
        assert len(reply.tokens) == len(reply.logprobs) == _NEW_TOKENS, reply
        assert all(map(math.isfinite, reply.logprobs)), reply
    return views


def differences(expected, actual):
    """Returns how many positions differ in their token or their logprob's bits, and of how many."""
    positions = [
        [position for reply in view for position in zip(reply.tokens, reply.logprobs)]
        for view in (expected, actual)
    ]
    assert len(positions[0]) == len(positions[1]) > 0
    return sum(a != b for a, b in zip(*positions)), len(positions[0])


def perplexity(complete, tokens):
    logprobs = complete([tokens], 1, "all")[0].logprobs[:-1]
    return math.exp(-statistics.fmean(logprobs))


# A workload's prompts, their length, and the new tokens of each.
WORKLOADS = {"batch of 1": (1, 16, 128), "batch of 32": (32, 16, 128), "long prompt": (1, 2000, 1)}


def throughput(completers, vocabulary, rounds=5):
    """Maps each side and workload to its tokens a second in every round, after one to warm up.

    The sides take turns. The clock is the client's, and the long prompt counts its own tokens.
    """
    rates = {side: {workload: [] for workload in WORKLOADS} for side in completers}
    for seed in range(rounds + 1):
        for side, complete in completers.items():
            for workload, (batch, length, new_tokens) in WORKLOADS.items():
                prompts = random_prompts([length] * batch, vocabulary, seed)
                start = time.perf_counter()
                complete(prompts, new_tokens, None)
                rate = batch * max(length, new_tokens) / (time.perf_counter() - start)
                if seed > 0:
                    rates[side][workload].append(round(rate, 1))
    return rates
