"""The summary that Arm's Vela compiler writes, whose headers have no units."""

from collections.abc import Collection

from power.headers import header_of
from targets.table.fields import Field

_SETTINGS = (
    "experiment network accelerator_configuration system_config memory_mode arena_cache_size "
    "weights_storage_area feature_map_storage_area batch_size"
)
_MEANINGS = {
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


def meanings_of(fields: list[Field]) -> dict[Field, str]:
    """Vela has no scatter, so rows that look alike differ in a flag that it does not record."""
    meanings = {field: _MEANINGS.get(field.header.text, "metric") for field in fields}
    settings = [field.cells for field in fields if field.header.text in _SETTINGS.split()]
    lines = fields[0].lines
    if len(set(zip(*settings, strict=True))) < len(lines):
        numbers = [str(n + 1) for n in range(len(lines))]
        meanings[Field(header_of(len(fields), "build"), numbers, lines)] = "knob"
    return meanings
