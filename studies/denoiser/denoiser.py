"""A streaming speech denoiser: it takes one frame of spectrum and gives a gain for each bin.

The weights are untrained. They cost the same cycles as trained ones, give or take compression.
"""

import torch
from torch import Tensor, nn

BINS = 128
FEATURES = 2  # the real and imaginary parts
SHRINK = 8  # three convolutions of stride 2


class Recurrent(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, hidden, batch_first=True)
        self.project = nn.Linear(hidden, width)

    def forward(self, code: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, state = self.gru(code.reshape(1, 1, -1), state)
        return torch.relu(self.project(output)).reshape(code.shape), state


class Denoiser(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()

        def down(before: int, after: int) -> nn.Module:
            return nn.Conv2d(before, after, (1, 3), stride=(1, 2), padding=(0, 1))

        def up(before: int, after: int) -> nn.Module:
            return nn.ConvTranspose2d(before, after, (1, 2), stride=(1, 2))

        self.encoder = nn.Sequential(
            down(FEATURES, channels), nn.ReLU(),
            down(channels, channels), nn.ReLU(),
            down(channels, channels), nn.ReLU(),
        )  # fmt: skip
        self.recurrent = Recurrent(channels * BINS // SHRINK, hidden)
        self.decoder = nn.Sequential(
            up(channels, channels), nn.ReLU(),
            up(channels, channels), nn.ReLU(),
            up(channels, FEATURES), nn.Sigmoid(),
        )  # fmt: skip

    def forward(self, spectrum: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        code, state = self.recurrent(self.encoder(spectrum), state)
        return self.decoder(code), state


def build(
    channels: int = 32, hidden: int = 128
) -> tuple[nn.Module, tuple[Tensor, ...], list[tuple[Tensor, ...]]]:
    """The model, one example input, and inputs to calibrate on: a stream, with its real states."""
    model = Denoiser(channels, hidden)
    state = torch.zeros(1, 1, hidden)
    stream: list[tuple[Tensor, ...]] = []
    with torch.no_grad():
        for spectrum in torch.randn(16, 1, FEATURES, 1, BINS):
            stream.append((spectrum, state))
            _, state = model(spectrum, state)
    return model, stream[0], stream
