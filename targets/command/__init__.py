"""A benchmark program as a target: on this machine, or on a Linux board behind ssh or adb."""

from targets.command.settings import CommandSettings
from targets.command.target import CommandTarget

__all__ = ["CommandSettings", "CommandTarget"]
