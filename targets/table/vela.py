"""The summary that Arm's Vela compiler writes, whose headers have no units."""

from collections.abc import Collection

_SETTINGS = (
    "experiment network accelerator_configuration system_config memory_mode arena_cache_size "
    "weights_storage_area feature_map_storage_area batch_size"
)
MEANINGS = {
    **dict.fromkeys(_SETTINGS.split(), "knob"),
    "core_clock": "core_clock [Hz]",
    "inference_time": "inference [s]",
    "sram_memory_used": "ram [KiB]",
    "off_chip_flash_memory_used": "flash [KiB]",
}
"""Every other column is a metric."""
READING = "this is a summary by Vela: its figures are estimates, and leave out work on the CPU"


def is_summary(headers: Collection[str]) -> bool:
    return {"accelerator_configuration", "core_clock", "inference_time"} <= set(headers)
