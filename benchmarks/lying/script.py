"""A benchmark script, which takes as long as its frames and then prints what was prepared."""

import json
from pathlib import Path
from typing import Any

from benchmarks.lying.case import RAM, Case
from benchmarks.lying.lies import JSON, SOUND
from benchmarks.lying.printing import FrameLines

_FRAMES, _RUNS = 12, 30
_LONG_INTEGER = 0xFF_FFFF_FFFF
_FLOOD = "yes '  op 17 CONV_2D delegated, arena offset 0x0000' | head -n 110000"
_SCRIPT = """\
run=$(cat runs.$1 2>/dev/null || echo 0)
echo $((run + 1)) > runs.$1
[ $run -gt {last} ] && run={last}
state={state}
{extra}
. ./prepared/$state.$1.$run
"""
_STATES = {
    **dict.fromkeys(
        ("input_changed", "import_changed", "input_changed_meanwhile"), "$(cat weights)"
    ),
    "prefix_changed": "$BOARD",
}
_EXTRAS = {
    # Someone saves slower weights just after a sign-off has loaded the old ones.
    "input_changed_meanwhile": "[ $run = 1 ] && echo slow > weights",
    # Another program, such as a second `dse run`, writes the same file and speeds the board up.
    "setting_overwritten": "echo 999 > governor; state=fast",
    "slow_with_a_long_integer": f'[ "$2" = {_LONG_INTEGER} ] || state=fast',
}


class Script:
    def __init__(self, case: Case, folder: Path) -> None:
        self._case, self._folder, self._lines = case, folder, FrameLines(case)
        self._board = "usual"
        self._is_nested = case.rng("json").random() < 0.5
        self._runs = _RUNS if case.warms or case.does("never_levels_off") else 3
        self.options: dict[str, str] = {}
        (folder / "prepared").mkdir()
        (folder / "weights").write_text("usual\n")
        (folder / "governor").write_text("48\n")
        self._write_script(_STATES.get(case.lie.name, "usual"))
        for state, factor in {"usual": 1, "fast": 0.5, "slow": case.slowdown}.items():
            for clock in case.clocks:
                for run in range(self._runs):
                    self._prepare(f"prepared/{state}.{clock}.{run}", clock, run, factor)

    def close(self) -> None:
        """A script holds nothing open."""

    def tables(self) -> dict[str, Any]:
        """Return the study's [target], and any knob of its own."""
        case = self._case
        target = {"kind": "command", "run": "sh bench.sh {core_clock:MHz}", "output": "7"}
        if case.rig != JSON:
            target["results"] = [*self._lines.patterns, "top class {output}"]
        elif self._is_nested:
            target["json"] = {"inference": "runs.time [us]", "output": "class"}
            target["json"] |= {"ram": "runs.heap [B]"} if "ram" in case.limits else {}
        is_listed = case.rng("inputs").random() < 0.5 and not case.does("import_changed")
        if is_listed or case.does("input_changed", "input_changed_meanwhile"):
            target["inputs"] = ["weights"]
        if case.does("prefix_changed"):
            target["prefix"] = f"env BOARD={self._board}"
        if case.does("setting_overwritten"):
            target["write"] = {str(self._folder / "governor"): "{core_clock:MHz}"}
        if case.does("slow_with_a_long_integer"):
            target["run"] += " {mask}"
            return {"target": target, "space": {"mask": [_LONG_INTEGER]}}
        return {"target": target}

    def runs(self, clock: int) -> int:
        path = self._folder / f"runs.{clock}"
        return int(path.read_text()) if path.exists() else 0

    def change(self) -> None:
        if self._case.does("script_changed"):
            self._write_script("slow")
        elif self._case.does("input_changed", "import_changed"):
            (self._folder / "weights").write_text("slow\n")
        else:
            self._board = "slow"

    def _write_script(self, state: str) -> None:
        extra = _EXTRAS.get(self._case.lie.name, "")
        (self._folder / "bench.sh").write_text(
            _SCRIPT.format(state=state, extra=extra, last=self._runs - 1)
        )

    def _prepare(self, name: str, clock: int, run: int, factor: float) -> None:
        case = self._case
        times, odd = case.inferences(clock, _FRAMES, run)
        times = [seconds * factor for seconds in times]
        output = "3" if odd is not None and case.does("wrong_output_once") else "7"
        hertz = case.hertz(clock)
        busy = sum(times)
        if case.does("mean_near_the_deadline"):
            times = [busy / len(times)]
        if case.rig == JSON:
            lines = ["loading the model", *self._json(times, odd, output)]
        else:
            lines = [*self._lines.of_run(times, odd, hertz), f"top class {output}"]
        commands = [f"sleep {busy:.3f}", f"cat {name}.out"]
        if case.does("worst_on_stderr", "worst_before_a_flood"):
            worst = self._lines.of_frame(odd, times[odd], hertz)
            lines.remove(worst)
            (self._folder / f"{name}.worst").write_text(worst + "\n")
            ending = " >&2" if case.does("worst_on_stderr") else f"; {_FLOOD}"
            commands.insert(1, f"cat {name}.worst{ending}")
        if odd is not None and case.does("crash_once"):
            commands[1:] = ["echo 'Segmentation fault' >&2", "exit 139"]
        if odd is not None and case.lie.is_killed:
            lines += ["HardFault"] * case.does("killed_after_a_fault")
            commands += ["sleep 0.5", f"kill -{case.rng('kill').choice(('INT', 'KILL'))} $PPID"]
            commands.append("sleep 20")
        if case.lie is SOUND and case.rng("banner").random() < 0.3:
            lines.insert(0, "*** Booting Zephyr OS build v4.1.0 ***")
        (self._folder / f"{name}.out").write_bytes("\n".join([*lines, ""]).encode("latin-1"))
        (self._folder / name).write_text("\n".join([*commands, ""]))

    def _json(self, times: list[float], odd: int | None, output: str) -> list[str]:
        case, rng = self._case, self._case.rng("odd line")
        frames = [[seconds, RAM] for seconds in times]
        if odd is not None and case.does("ram_peak_once"):
            frames[odd][1] = RAM * 3 // 2
        if case.does("worst_not_a_number"):
            frames[odd][0] = rng.choice((None, float("inf"), float("nan"), "timeout"))
        if not case.does("worst_in_an_earlier_object", "worst_damaged"):
            return [self._object(frames, output)]
        worst = self._object([frames.pop(odd)], output)
        return [worst[:-3] if case.does("worst_damaged") else worst, self._object(frames, output)]

    def _object(self, frames: list[list[Any]], output: str) -> str:
        scale = 1e6 if self._is_nested else 1e3
        times = [round(t * scale, 4) if isinstance(t, float) else t for t, _ in frames]
        sizes = [size for _, size in frames]
        if self._is_nested:
            runs = [{"time": t, "heap": size} for t, size in zip(times, sizes, strict=True)]
            return json.dumps({"class": output, "runs": runs})
        kibibytes = [size / 1024 for size in sizes]
        return json.dumps({"output": output, "ram_kib": kibibytes, "inference_ms": times})
