"""MobileNetV2 (Sandler et al., 2018), with a LocalResponseNorm after its stem if asked.

The weights are untrained. They cost the same cycles as trained ones, give or take compression.
"""

import torch
from torch import Tensor, nn

# Expansion, channels, repeats and first stride: table 2 of the paper.
GROUPS = (
    (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2),
    (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1),
)  # fmt: skip


def convolution(before: int, after: int, size: int = 1, stride: int = 1) -> nn.Conv2d:
    """With its batch norm folded in, as for deployment. A 3x3 that keeps its width is depthwise."""
    groups = before if size == 3 and before == after else 1
    layer = nn.Conv2d(before, after, size, stride, size // 2, groups=groups)
    nn.init.normal_(layer.weight, std=(1.3 / layer.weight[0].numel()) ** 0.5)
    return layer


class Bottleneck(nn.Module):
    def __init__(self, before: int, after: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = before * expansion
        expand = [convolution(before, wide), nn.ReLU6()] if expansion > 1 else []
        self.layers = nn.Sequential(
            *expand, convolution(wide, wide, 3, stride), nn.ReLU6(), convolution(wide, after)
        )
        self.is_residual = stride == 1 and before == after

    def forward(self, image: Tensor) -> Tensor:
        result: Tensor = self.layers(image)
        return image + result if self.is_residual else result


class MobileNetV2(nn.Module):
    def __init__(self, classes: int, lrn: bool) -> None:
        super().__init__()
        norm = [nn.LocalResponseNorm(5)] if lrn else []
        self.stem = nn.Sequential(convolution(3, 32, 3, 2), nn.ReLU6(), *norm)
        self.body, channels = nn.Sequential(), 32
        for expansion, width, repeats, stride in GROUPS:
            for index in range(repeats):
                self.body.append(Bottleneck(channels, width, expansion, 1 if index else stride))
                channels = width
        self.head = nn.Sequential(
            convolution(channels, 1280), nn.ReLU6(),
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, classes),
        )  # fmt: skip

    def forward(self, image: Tensor) -> Tensor:
        scores: Tensor = self.head(self.body(self.stem(image)))
        return scores


def build(
    resolution: int = 64, classes: int = 1000, lrn: bool = False
) -> tuple[nn.Module, tuple[Tensor], Tensor]:
    """The model, one example input, and inputs to calibrate on."""
    model = MobileNetV2(classes, lrn)
    images = torch.randn(4, 1, 3, resolution, resolution)
    return model, (images[0],), images
