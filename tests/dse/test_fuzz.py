"""Damaged input to the parsers that we wrote gives an answer or one of our errors, and no hang."""

import json
import shutil
import signal
import sqlite3
import tempfile
import time
import tomllib
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
import tomlkit
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import dse
import power
from dse.cli.check import check
from power.meters.lines import LineMeter
from power.meters.link import Link
from targets.trial.pattern import Pattern, check_patterns, clean, read_all, to_si

FIRST_RELEASE = Path(__file__).parent / "store" / "format-1"
NUMBERS = ["0", "-1", "2.5", "1e308", "1e999", "1e-320", "nan", "inf", "9" * 400, "1,5", "٣", "."]
WORDS = ["", " ", "\x00", "µ", "{", "{x}", "{core_clock:V}", "'", "a" * 5000, "src/**.c", "npu"]
QUANTITIES = [f"{n} {unit}" for n in ("0", "-1", "1e308", "1e-320") for unit in ("ms", "MHz", "mW")]
SCALARS = [True, 0, -1, 2**63 - 1, 1e308, float("nan"), float("inf"), *WORDS, *QUANTITIES]
VALUES = [*SCALARS, [], {}, [[]], [{}], [""], [1, "a"], {"": 1}]
DEEP = [b"[" * 5000, b"\n" + b"a." * 1500 + b"a = 1\n"]
REMOVED = object()


def examples(count):
    """The inputs are small as they are drawn, and shrinking one that hangs would take minutes."""
    return settings(max_examples=count, phases=[Phase.explicit, Phase.generate])


@contextmanager
def only_our_errors():
    def give_up(*_):
        pytest.fail("it hangs")

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, 5)  # This is CPU time, which a busy machine leaves be.
    try:
        with suppress(dse.Error):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def joined(pieces, most):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=most).map("".join)


def places(tree, path=()):
    """Yield the path of every value in nested dicts, and in the first items of lists."""
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(min(len(tree), 2)):
            yield (*path, key)
            yield from places(tree[key], (*path, key))


def changed_tree(data, tree, values):
    """Replace or remove one value."""
    tree = deepcopy(tree)
    *path, key = data.draw(st.sampled_from(list(places(tree))), "place")
    value = data.draw(st.sampled_from([*values, REMOVED]), "value")
    parent = reduce(getitem, path, tree)
    if value is REMOVED:
        del parent[key]
    else:
        parent[key] = value
    return tree


def changed_bytes(data, whole):
    """Overwrite a few bytes, cut some out, or cut the rest off."""
    start = data.draw(st.sampled_from(range(len(whole))), "start")
    put = data.draw(st.binary(max_size=4) | st.sampled_from(DEEP), "put")
    taken = data.draw(st.sampled_from([len(put), 30, len(whole)]), "taken")
    return whole[:start] + put + whole[start + taken :]


FIELDS = ["{latency}", "{inference:us}", "{wake:cycles}", "{ram:KiB}", "{sqnr}", "{metrics.a}"]
PATTERN_PIECES = [*FIELDS, "{output}", "{core_clock}", "{time.}", "{latency:V}", "took", "..."]
PATTERN_PIECES += [" ", "{", "}", "{{", "\\", "(", "*", "[", ":", "ms", "\n", "İ"]
LINE_PIECES = [*NUMBERS, "took", " ", "ms", "MHz", "cycles", "dB", "\x1b[32m", "\x00", ":", "İ"]


@examples(300)
@given(joined(PATTERN_PIECES, 5), st.lists(joined(LINE_PIECES, 6), max_size=4))
@example("a ... b ... c ... d ... {latency:us} us", ["a b c d " * 2000])
@example("{output} {output} {output} done", ["x " * 8000])
def test_reply_patterns(text, lines):
    with only_our_errors():
        check_patterns("results", [text], ["core_clock"])
        for name, texts in read_all([Pattern(text)], map(clean, lines)).items():
            for found in texts if name not in ("output", "core_clock") else ():
                assert np.isfinite(to_si(name, found, {"core_clock": 64e6}))


class Sketch(Link):
    """It prints readings for ever, with the given lines in place of some of them."""

    def __init__(self, form, odd):
        super().__init__("sketch")
        self._form, self._odd, self._count = form, odd, 0

    def receive(self, timeout):
        lines = []
        for count in range(self._count, self._count + 60):
            high = int(count % 12 < 6)
            cells = [str(count), "3.3", f"{1 + 9 * high + count % 7 / 100}", str(high)]
            odd = self._odd.get(count)
            if isinstance(odd, tuple):
                cells[odd[0]] = odd[1]
            lines.append(odd if isinstance(odd, bytes) else self._form.format(*cells).encode())
        self._count += 60
        # The first batch is for the greeting, the second is captured, and the third comes after.
        late = 0.06 if self._count > 120 else 0.0
        return [(time.perf_counter() + late, b"\r\n".join([*lines, b""]))]

    def write(self, data):
        pytest.fail("a line meter is never written to")

    write_at_end = write

    def close(self):
        pass


COLUMNS = {"columns": ["time [ms]", "voltage [V]", "current [mA]", "marker"]}
LABELS = "Time: {} ms, Bus Voltage: {} V, Current: {} mA, Marker: {}"
METER_PIECES = [*NUMBERS, ",", "\t", "Current: ", "Power=", " mA", " W", "ovf", "2026-01-01 10:00"]
ODD_LINES = st.one_of(
    st.tuples(st.integers(0, 3), st.sampled_from([*NUMBERS, "", "25:61:61", "2026-13-45T00:00"])),
    joined(METER_PIECES, 7).map(str.encode),
    st.binary(max_size=12),
)


@examples(150)
@given(
    st.sampled_from([("{},{},{},{}", COLUMNS), (LABELS, {})]),
    st.sampled_from([None, "marker"]),
    st.dictionaries(st.sampled_from([1, 2, 60, 61, 62, 75, 80, 118, 119]), ODD_LINES, max_size=4),
)
def test_meter_lines(sketch, marker, odd):
    form, options = sketch
    chosen = {"kind": "lines", "allowed_loss": "20 %", "marker": marker, "options": options}
    with only_our_errors():
        meter = LineMeter(power.MeterSettings(**chosen))
        assert meter.attach(Sketch(form, odd))
        figures = power.analyze(meter.capture(0.059))
        assert figures.average_power is None or np.isfinite(figures.average_power.value)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The first release's runs, and one of each kind of storage as it is written today."""
    folder = tmp_path_factory.mktemp("runs")
    shutil.copytree(FIRST_RELEASE, folder / "old", ignore=shutil.ignore_patterns("trials"))
    study = folder / "old" / "estimate.toml"
    dse.run(study, out=folder / "estimate")
    dse.run(study, out=folder / "bench", trials=2)
    dse.run(study, out=folder / "shared", trials=2, storage=f"sqlite:///{folder / 'shared.db'}")
    return folder


@contextmanager
def damaged(runs, data, name):
    """Yield a file of a copy of a run. Once it has been changed, the run is opened."""
    paths = sorted(path.relative_to(runs).as_posix() for path in runs.rglob(name))
    source = runs / data.draw(st.sampled_from(paths), "file")
    with tempfile.TemporaryDirectory() as folder:
        ignored = shutil.ignore_patterns("*.html")
        shutil.copytree(source.parent, folder, dirs_exist_ok=True, ignore=ignored)
        yield Path(folder, name)
        with only_our_errors():
            assert dse.best(folder)["verdict"] in ("pass", "too_close", "fail")


@pytest.mark.parametrize("name", ["run.json", "records.json", "results.npz", "trials.db"])
@examples(20)
@given(data=st.data())
def test_bytes_of_a_stored_run(runs, name, data):
    with damaged(runs, data, name) as path:
        path.write_bytes(changed_bytes(data, path.read_bytes()))


@pytest.mark.parametrize("name", ["run.json", "records.json"])
@examples(60)
@given(data=st.data())
def test_values_of_a_stored_run(runs, name, data):
    with damaged(runs, data, name) as path:
        tree = changed_tree(data, json.loads(path.read_bytes()), [None, *VALUES])
        path.write_text(json.dumps(tree))


ARRAY_CHANGES = {
    "shorter": lambda array: array.ravel()[:-1],
    "empty": lambda array: array.ravel()[:0],
    "one more axis": lambda array: array[None],
    "text": lambda array: np.full(array.shape, "x"),
    "large": lambda array: np.full(array.shape, 99),
    "negative": lambda array: np.full(array.shape, -99),
    "not a number": lambda array: np.full(array.shape, np.nan),
    "removed": lambda array: None,
}


@examples(60)
@given(data=st.data())
def test_arrays_of_a_stored_run(runs, data):
    with damaged(runs, data, "results.npz") as path:
        with np.load(path) as stored:
            arrays = dict(stored)
        name = data.draw(st.sampled_from(sorted(arrays)), "array")
        change = data.draw(st.sampled_from(list(ARRAY_CHANGES)), "change")
        arrays[name] = ARRAY_CHANGES[change](arrays[name])
        np.savez(path, **{key: array for key, array in arrays.items() if array is not None})


@examples(30)
@given(data=st.data())
def test_records_of_a_stored_database(runs, data):
    with damaged(runs, data, "trials.db") as path, closing(sqlite3.connect(path)) as database:
        table = data.draw(st.sampled_from(["trial_user_attributes", "study_user_attributes"]))
        rows = database.execute(f"select rowid, value_json from {table} order by 1").fetchall()
        row, text = data.draw(st.sampled_from(rows), "row")
        tree = changed_tree(data, [json.loads(text)], [None, *VALUES])
        text = json.dumps(tree).removeprefix("[").removesuffix("]")
        database.execute(f"update {table} set value_json = ? where rowid = ?", (text, row))
        database.commit()


COMMON = """
format = 1
budget = { latency = "3 ms", ram = "1 MiB", margin = "5 %", metrics.a = { min = 1 } }
workload.period = "4 ms"
workload.other_work = "100 cycles"
workload.always_on = "1 mW"
workload.included = ["other_work"]
workload.peak_window = "1 ms"
search = { aim = "best", repeats = 1 }
battery = { capacity = "200 mAh", voltage = "3 V" }
[space]
core_clock = { from = "45 MHz", to = "200 MHz", step = "50 MHz" }
size = [1, 2]
exclude = [{ size = 2, core_clock = { to = "100 MHz" } }]
"""
SHELL = """
[target]
kind = "bench"
port = "loop://"
build = ["cc", "-DSIZE={size}", "-o", "{image}/app"]
flash = "flasher {image}"
inputs = ["stages.csv"]
values.size = { 1 = "small", 2 = "large" }
frames = 10
output = "7"
shell.set = [{ send = "clock {core_clock:MHz}", expect = "ok" }]
shell.run = { send = "run {frames} {period:us}", expect = "done {output}" }
shell.results = ["took {latency:us} us", "{ram:B} B, {metrics.a}"]
[meter]
kind = "lines"
port = "loop://"
voltage = "3.3 V"
accuracy = "2 %"
options = { baud = 9600, columns = ["time [ms]", "current [mA]"], current_limit = "1 A" }
"""
COMMAND = """
[target]
kind = "command"
prefix = "env A=1"
run = "bench {size}"
timeout = "5 s"
write.governor = "{core_clock:kHz}"
json = { inference = "runs.time [us]", ram = "heap [B]", metrics.a = "a" }
"""
STUDIES = [COMMON + SHELL, COMMON + COMMAND, (FIRST_RELEASE / "bench.toml").read_text()]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    shutil.copy(FIRST_RELEASE / "stages.csv", folder)
    for text in STUDIES:
        (folder / "study.toml").write_text(text)
        check(folder / "study.toml", offline=True)  # Each is valid until it is damaged.
    return folder / "study.toml"


@examples(300)
@given(data=st.data())
def test_values_of_a_study_file(study, data):
    tree = tomllib.loads(data.draw(st.sampled_from(STUDIES)))
    study.write_text(tomlkit.dumps(changed_tree(data, tree, VALUES)), "utf-8")
    with only_our_errors():
        check(study, offline=True)


@examples(100)
@given(data=st.data())
def test_bytes_of_a_study_file(study, data):
    study.write_bytes(changed_bytes(data, data.draw(st.sampled_from(STUDIES)).encode()))
    with only_our_errors():
        check(study, offline=True)
