"""Trains a small model, and prints a hash of its weights that is the same on any number of ranks.

torchrun --nproc-per-node 3 examples/same_weights.py
"""

import hashlib
import os

import torch
import torch.distributed as dist
import truesum.torch as ts
from torch import nn

MICRO_BATCHES = 12  # In a step, over all ranks.


def train(device: str) -> bytes:
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Dropout(0.1), nn.Linear(256, 1))
    model = nn.parallel.DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    gradients = ts.GradientSum(model)

    for step in range(20):
        for index in range(dist.get_rank(), MICRO_BATCHES, dist.get_world_size()):
            torch.manual_seed(step * MICRO_BATCHES + index)  # For the data, and for dropout.
            x = torch.randn(32, 64, device=device)
            nn.functional.mse_loss(model(x), x[:, :1].sin()).backward()
        gradients.finish(divisor=MICRO_BATCHES)
        ts.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return bytes(nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy())


torch.use_deterministic_algorithms(True)
torch.set_num_threads(1)  # A CPU's matrix products depend on its number of threads.
if cuda := torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("nccl" if cuda else "gloo")
weights = train("cuda" if cuda else "cpu")
if dist.get_rank() == 0:
    print("weights:", hashlib.sha256(weights).hexdigest()[:16])
dist.destroy_process_group()
