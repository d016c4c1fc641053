"""Order-free sums of gradients. docs/training.md is the manual."""
