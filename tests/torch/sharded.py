"""One of two processes that train sharded quantizers beside whole ones, and compare them: RANK FOLDER."""

import copy
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision, MixedPrecisionPolicy, fully_shard
from torch.testing import assert_close

from hostrt.torch import ResidualVQ, VectorQuantize

REVIVING = {"learnable": True, "decay": 0.1, "grace_steps": 1, "dead_threshold": 0.5}


def batch_of(step):
    """Each process has its own rows. They move away, so that codes die."""
    generator = torch.Generator().manual_seed(2 * step + dist.get_rank())
    return torch.randn(40, 4, generator=generator) + 9 * (step > 1)


def train(model, averages=False):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(5):
        optimizer.zero_grad()
        model(batch_of(step)).loss.backward()
        for each in model.parameters() if averages else ():
            dist.all_reduce(each.grad.div_(2))
        optimizer.step()


def trains_as_a_whole_layer(make, prepare):
    whole, sharded = make(), prepare(make)
    train(whole, averages=True)
    train(sharded)
    layer = next(each for each in sharded.modules() if hasattr(each, "codes"))
    assert whole.revivals.sum() > 0
    assert_close((layer.codes.full_tensor(), layer.ages), (whole.codes, whole.ages))
    assert_close(layer.codebook().codes, whole.codebook().codes)
    indices = whole.eval()(batch_of(9)).indices
    assert_close(layer.decode(indices), whole.decode(indices))


def check_fully_shard(mesh):
    def on_meta(make):
        with torch.device("meta"):
            layer = fully_shard(make(), mesh=mesh)
        layer.to_empty(device="cpu").reset_parameters()
        return layer

    def nested(make):
        return fully_shard(nn.Sequential(fully_shard(nn.Sequential(make()), mesh=mesh)), mesh=mesh)

    trains_as_a_whole_layer(lambda: VectorQuantize(8, 4, **REVIVING), lambda make: fully_shard(make(), mesh=mesh))
    trains_as_a_whole_layer(lambda: ResidualVQ(3, 8, 4, **REVIVING), nested)
    codes = torch.eye(4)[3] * torch.arange(8)[:, None]
    trains_as_a_whole_layer(lambda: VectorQuantize.from_codes(codes, **REVIVING), on_meta)


def check_mixed_precision(mesh):
    """The shard keeps all the digits of the codes that a step starts, and of those that it leaves."""
    whole, policy = VectorQuantize(8, 4, learnable=True), MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    layer = fully_shard(copy.deepcopy(whole), mesh=mesh, mp_policy=policy)
    for step in range(2):
        whole(batch_of(step).bfloat16())
        layer(batch_of(step)).loss.backward()
    assert not torch.equal(whole.codes, whole.codes.bfloat16().float())
    assert torch.equal(layer.codes.full_tensor(), whole.codes)
    layer.freeze = True
    assert (layer.codes.requires_grad, layer(batch_of(0)).loss.requires_grad) == (False, False)


def check_the_older_wrapper():
    def wrapped(layer, **options):
        return FullyShardedDataParallel(layer, device_id=torch.device("cpu"), **options)

    whole = VectorQuantize(8, 4, dim=5)
    layer = wrapped(copy.deepcopy(whole), mixed_precision=MixedPrecision(buffer_dtype=torch.bfloat16))
    for step in range(3):
        x = nn.functional.pad(batch_of(step), (0, 1))
        (result := layer(x)).loss.backward()
        assert_close(result, whole(x))
    assert_close(layer.module.embed_sum, whole.embed_sum)
    for keeps_parameters in (False, True):
        with pytest.raises(NotImplementedError, match=r"temporary copy.* use fully_shard"):
            wrapped(VectorQuantize(8, 4, learnable=True), use_orig_params=keeps_parameters)(batch_of(0))


def main(rank, folder):
    dist.init_process_group(
        "gloo", f"file://{folder}/store", rank=int(rank), world_size=2, timeout=timedelta(seconds=120)
    )
    try:
        torch.manual_seed(0)
        mesh = init_device_mesh("cpu", (2,))
        check_fully_shard(mesh)
        check_mixed_precision(mesh)
        check_the_older_wrapper()
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
