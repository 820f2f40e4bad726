"""Times a lowered model in ExecuTorch's runtime: benchmark.py FOLDER THREADS."""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

import torch

INFERENCES = 33


def main(folder: Path, threads: int) -> None:
    # The runtime alone: its public wrapper also imports the compiler, which takes seconds.
    runtime = import_module("executorch.extension.pybindings._portable_lib")
    runtime._unsafe_reset_threadpool(threads)
    model = runtime._load_for_executorch(str(folder / "model.pte"))
    image, expected = torch.load(folder / "example.pt")
    times = []
    for _ in range(INFERENCES):
        start = time.perf_counter()
        [output] = model.forward([image])
        times.append((time.perf_counter() - start) * 1e3)
    noise = (output - expected).norm().clamp(min=1e-12)
    sqnr = 20 * torch.log10(expected.norm() / noise).item()
    print(json.dumps({"inference_ms": times, "sqnr_db": sqnr, "output": output[0].tolist()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
