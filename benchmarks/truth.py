"""The true figures of a simulated board, which benchmarks and tests compare ours with."""

from targets.knobs import Config
from targets.sim.truth import JITTER, Silicon


def true_figures(silicon: Silicon, config: Config) -> dict[str, float]:
    """Return the figures that a perfect bench would give, before any heating."""
    frame = silicon.behaviour(config)
    period = max(silicon.workload.at(config).period or 0.0, frame.seconds)
    energy = sum(phase.seconds * phase.watts for phase in frame.inference)
    rest = sum(phase.seconds * phase.watts for phase in (frame.wake, frame.other_work))
    pause = frame.pause_watts(period)
    return {
        "latency": frame.seconds + JITTER * (frame.seconds - frame.wake.seconds),
        "wake": frame.wake.seconds,
        "inference": frame.inference_seconds,
        "energy": energy,
        "active_power": energy / frame.inference_seconds,
        "average_power": (energy + rest + pause * (period - frame.seconds)) / period,
        "sleep_power": pause,
    }
