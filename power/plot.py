"""A picture of a capture and its frames."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from power.analysis import Analysis
from power.quantities import show
from power.trace import Floats, Trace, envelope

_COLUMNS = 2000
_CLOSE_UP_FRAMES = 4
_LINE, _FRAME, _MEAN = "#0072b2", "#e69f00", "#333333"


def _draw(axes: Axes, blocks: Iterable[Trace], analysis: Analysis, span: Floats) -> None:
    first = next(iter(blocks))
    time, signal = envelope(blocks, span[0], span[1], _COLUMNS)
    per_second, unit = (1e3, "ms") if span[1] - first.time[0] < 2 else (1.0, "s")
    timed = analysis.duration is not None

    def place(times: Floats) -> Floats:
        return np.asarray((times - first.time[0]) * (per_second if timed else 1.0))

    axes.plot(place(time), 1e3 * signal, _LINE, lw=0.7)
    frames = analysis.frames[(analysis.frames.ends > span[0]) & (analysis.frames.starts < span[1])]
    if 0 < len(frames) <= 300:
        spans = list(zip(place(frames.starts), frames.lengths * per_second, strict=True))
        label = f"frames used, from the {'marker' if analysis.from_marker else 'waveform'}"
        style = {"transform": axes.get_xaxis_transform(), "alpha": 0.25, "lw": 0}
        axes.broken_barh(spans, (0, 1), color=_FRAME, label=label, **style)  # type: ignore[arg-type]
    mean = analysis.average_power.value if analysis.average_power else analysis.mean_current
    if mean is not None:
        text = show(mean, "power" if analysis.average_power else "current")
        axes.axhline(1e3 * mean, color=_MEAN, ls="--", lw=1, label=f"average {text}")
    axes.set_xlabel(f"time [{unit}]" if timed else "time, in an unknown unit")
    axes.set_ylabel("current [mA]" if first.power is None else "power [mW]")
    axes.set_xlim(*place(span))
    axes.set_ylim(bottom=min(0.0, 1e3 * float(np.nanmin(signal, initial=0.0))))
    axes.spines[["top", "right"]].set_visible(False)


def draw_capture(blocks: Iterable[Trace], analysis: Analysis) -> Figure:
    """Draw the whole capture, and below it a few frames from close up if there are many."""
    ends = np.array([block.time[[0, -1]] for block in blocks])
    spans, frames = [np.array([ends[0, 0], ends[-1, 1]])], analysis.frames
    if len(frames) > 2 * _CLOSE_UP_FRAMES:
        margin = (frames.starts[1] - frames.ends[0]) / 2
        spans.append(frames.starts[[0, _CLOSE_UP_FRAMES]] - margin)
    figure = Figure(figsize=(10, 0.6 + 2.8 * len(spans)), layout="constrained")
    panels = figure.subplots(len(spans), squeeze=False)[:, 0]
    for axes, span in zip(panels, spans, strict=True):
        _draw(axes, blocks, analysis, span)
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(f"{analysis.source[-80:]}: {analysis.provenance}", parse_math=False)
    return figure
