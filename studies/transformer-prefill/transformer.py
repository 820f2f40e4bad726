"""The prefill of one transformer layer whose attention and MLP both read the same input.

The weights are untrained. Since neither branch needs the other, two processors can share them.
"""

import torch
from torch import Tensor, nn

HEADS = 4


class Attention(nn.Module):
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.mix = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mask = nn.Buffer(torch.full((length, length), -8.0).triu(1))  # as low as int8 needs

    def forward(self, tokens: Tensor) -> Tensor:
        length, width = tokens.shape
        query, key, value = (
            part.reshape(length, HEADS, -1).transpose(0, 1) for part in self.mix(tokens).chunk(3, 1)
        )
        scores = torch.bmm(query, key.transpose(1, 2)) * (width // HEADS) ** -0.5 + self.mask
        mixed = torch.bmm(scores.softmax(-1), value).transpose(0, 1).reshape(length, width)
        result: Tensor = self.project(mixed)
        return result


class Merge(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, attended: Tensor, widened: Tensor) -> Tensor:
        result: Tensor = self.norm(tokens + attended + widened)
        return result


class Layer(nn.Module):
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, length)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.merge = Merge(width)

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm(tokens)
        result: Tensor = self.merge(tokens, self.attention(normed), self.mlp(normed))
        return result


def build(length: int = 128, width: int = 256) -> tuple[nn.Module, tuple[Tensor], Tensor]:
    """The model, one example input, and inputs to calibrate on."""
    model = Layer(width, length)
    prompts = torch.randn(4, length, width)
    return model, (prompts[0],), prompts
