"""Picks the kind of model from its source."""

from pathlib import Path

from power.errors import InputError
from targets.device import Device
from targets.model import Model
from targets.models.settings import ModelSettings
from targets.models.stage_model import StageModel


def load_model(settings: ModelSettings, device: Device, folder: Path = Path()) -> Model:
    """Nothing is compiled until the model is asked for its knobs or costs."""
    path = folder / settings.source
    if not path.is_file():
        raise InputError(f"{path}: no such model file; check the path")
    return StageModel(path, device)
