"""A plugin for tests that puts all of vLLM's workers on the first GPU."""

import os


def register():
    import torch.distributed
    from truesum.engines.vllm.hooks import around, replace
    from vllm.distributed.device_communicators import custom_all_reduce
    from vllm.engine.arg_utils import EngineArgs
    from vllm.platforms import current_platform

    # --device-ids refuses to name a GPU twice.
    replace(EngineArgs, "_resolve_device_ids", lambda self: [0] * self.tensor_parallel_size)
    replace(type(current_platform), "device_count", staticmethod(lambda: 8))

    # vLLM's own all-reduce asks for NVLink and peer access, which a GPU lacks to itself.
    replace(type(current_platform), "is_fully_connected", staticmethod(lambda _: True))
    replace(custom_all_reduce, "_can_p2p", lambda *_: True)
    # It takes a block for each 8 KiB, and four ranks with more than 16 each can jam the GPU.
    around(
        custom_all_reduce.CustomAllreduce,
        "should_custom_ar",
        lambda fits, self, x: fits(self, x) and x.nbytes <= 128 << 10,
    )

    # The NCCL that lets ranks share a GPU rejects the list of algorithms that vLLM 0.26 sets.
    def create_groups(create, *arguments, **options):
        if os.environ.get("NCCL_ALGO") == "allreduce:tree":
            os.environ["NCCL_ALGO"] = "ring,tree;allreduce:tree"
        return create(*arguments, **options)

    around(torch.distributed, "init_process_group", create_groups)
