"""truesum's operators beside PyTorch's, on a GPU if there is one."""

import torch
import truesum.torch

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")

ones = torch.ones(1000, 8, dtype=torch.bfloat16)
index = torch.zeros(1000, dtype=torch.int64)
theirs = ones.new_zeros(1, 8).index_add_(0, index, ones)
ours = truesum.torch.index_add_(ones.new_zeros(1, 8), 0, index, ones)
print(f"1,000 ones add up to: PyTorch {theirs[0, 0].item()}, truesum {ours[0, 0].item()}")

# bf16 logits often tie. truesum always takes the lowest token first.
logits = torch.zeros(50_000, dtype=torch.bfloat16)
logits[7::1000] = 3
print("top 4 of 50 equal logits: PyTorch", torch.topk(logits, 4).indices.tolist(), end=", ")
print("truesum", truesum.torch.topk(logits, 4).indices.tolist())
print("the sort begins with the same:", truesum.torch.sort(logits, descending=True).indices[:4])
