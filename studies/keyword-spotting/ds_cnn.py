"""A depthwise-separable CNN that spots keywords in a second of MFCC features.

Its shape is that of MLPerf Tiny's keyword-spotting model. The weights are untrained.
"""

import torch
from torch import Tensor, nn

FRAMES, COEFFICIENTS, WORDS = 49, 10, 12


def separable(channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, channels, 3, padding=1, groups=channels), nn.ReLU(),
        nn.Conv2d(channels, channels, 1), nn.ReLU(),
    )  # fmt: skip


class KeywordSpotter(nn.Module):
    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, channels, (10, 4), 2, (5, 1)), nn.ReLU())
        self.body = nn.Sequential(*(separable(channels) for _ in range(depth)))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, WORDS))

    def forward(self, features: Tensor) -> Tensor:
        scores: Tensor = self.head(self.body(self.stem(features)))
        return scores


def build(channels: int = 64, depth: int = 4) -> tuple[nn.Module, tuple[Tensor], Tensor]:
    """The model, one example input, and inputs to calibrate on."""
    recordings = torch.randn(16, 1, 1, FRAMES, COEFFICIENTS)
    return KeywordSpotter(channels, depth), (recordings[0],), recordings
