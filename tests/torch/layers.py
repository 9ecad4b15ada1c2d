"""Quantizing layers that several test files share."""

import torch
from torch import nn

from hostrt.torch import ResidualVQ, VectorQuantize
from tests.torch.test_quantize import random

LAYERS = {
    "plain": lambda: VectorQuantize(8, 4),
    "all options": lambda: VectorQuantize(8, 2, dim=4, heads=3, metric="cosine", rotation_trick=True, learnable=True),
    "residual": lambda: ResidualVQ(3, 8, 4, dropout=0.5),
    "shared": lambda: ResidualVQ(2, 8, 2, heads=2, shared=True),
}


def started(kind):
    torch.manual_seed(0)
    layer = LAYERS[kind]()
    layer(random(5, 20, 4))
    return layer


class Tokenizer(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        quantized, indices, loss = self.layer(x, x[..., 0] > -1)
        return quantized, indices, loss, self.layer.decode(indices)
