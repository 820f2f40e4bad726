"""Models that are small enough to lower in a test."""

import torch
from torch import nn


def with_inputs(model, *shapes):
    samples = [tuple(torch.randn(shape) for shape in shapes) for _ in range(8)]
    return model, samples[0], samples


class Streaming(nn.Module):
    """Its gate subtracts, for which Cortex-M has no int8 kernel."""

    def __init__(self, width):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, width, 3), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(width, 4, 3), nn.ReLU())
        self.gate = nn.Linear(4 * 4 * 6, 8)

    def forward(self, image, state):
        change = self.gate(self.body(self.encoder(image)).flatten(1)) - state
        return change * state


def streaming(width=8):
    return with_inputs(Streaming(width), (1, 3, 8, 10), (1, 8))


def normalized():
    layers = nn.Conv2d(3, 8, 3), nn.LocalResponseNorm(3), nn.Conv2d(8, 8, 3)
    return with_inputs(nn.Sequential(*layers), (1, 3, 12, 12))


def convolution(deeper=False):
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), *[nn.Conv2d(8, 8, 3)] * deeper]
    return with_inputs(nn.Sequential(*layers), (1, 3, 8, 10))


class Cancelling(nn.Linear):
    """Its result is far smaller than one step of the int8 tensor that it passes through."""

    def forward(self, x):
        return super().forward(x) - 1000.0


def unquantizable():
    model = Cancelling(8, 8)
    nn.init.constant_(model.bias, 1000.0)
    return with_inputs(nn.Sequential(model), (1, 8))
