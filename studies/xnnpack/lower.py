"""Lowers a small image classifier for one backend: lower.py BACKEND FOLDER."""

import sys
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn


def classifier() -> nn.Module:
    """Depthwise-separable convolutions, as in MobileNet. Time does not depend on its weights."""
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.ReLU()]
    for width in (16, 32, 64):
        layers += [nn.Conv2d(width, width, 3, stride=2, padding=1, groups=width), nn.ReLU()]
        layers += [nn.Conv2d(width, 2 * width, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)).eval()


def main(backend: str, folder: Path) -> None:
    torch.manual_seed(0)
    model, image = classifier(), torch.randn(1, 3, 224, 224)
    partitioners = [XnnpackPartitioner()] if backend == "xnnpack" else []
    edge = to_edge_transform_and_lower(
        torch.export.export(model, (image,)), partitioner=partitioners
    )
    (folder / "model.pte").write_bytes(edge.to_executorch().buffer)
    torch.save((image, model(image).detach()), folder / "example.pt")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
