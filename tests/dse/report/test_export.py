import csv
import json
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import kconfiglib
import pytest
from markdown_it import MarkdownIt

from dse.judging.budget import Overrides
from dse.report.export import ExportOptions, export
from dse.report.points import answer
from dse.results.plan import Record
from power.errors import InputError
from targets.result import Result


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def each_winner(run, values):
    for deadline, value in enumerate(values, 1):
        yield run.under(Overrides.parse(latency=f"{deadline}ms")), value


@pytest.fixture
def printed_by_c(tmp_path, missing):
    """Compiles a program with the header, and gives what its printf prints."""
    gcc = shutil.which("gcc") or missing("gcc is not installed")

    def run(arguments):
        source = f'#include <stdio.h>\n#include "w.h"\nint main(void) {{ printf({arguments}); }}\n'
        (tmp_path / "main.c").write_text(source)
        strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
        subprocess.run([gcc, *strict, "main.c", "-o", "main"], cwd=tmp_path, check=True)
        return subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.decode()

    return run


@pytest.mark.parametrize(
    ("kind", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_a_picture_is_the_same_each_time(talk, tmp_path, kind, start):
    [first], [second] = (export(talk, tmp_path / f"{n}.{kind}", ExportOptions()) for n in (1, 2))
    assert first.read_bytes().startswith(start)
    assert first.read_bytes() == second.read_bytes()


def test_values_stay_text_in_a_picture(awkward, awkward_values, tmp_path):
    for run, value in list(each_winner(awkward, awkward_values))[:4]:
        [path] = export(run, tmp_path / "plot.svg", ExportOptions())
        assert f"name={value}" in "".join(ElementTree.parse(path).getroot().itertext())


def test_a_million_points_make_a_small_vector_picture(million, tmp_path):
    [path] = export(million, tmp_path / "plot.svg", ExportOptions(everything=True))
    assert path.stat().st_size < 2e6


def test_the_front_and_all_trials_as_csv(talk, tmp_path):
    front = rows(*export(talk, tmp_path / "front.csv", ExportOptions()))
    assert [float(row["core_clock_mhz"]) for row in front] == [325, 192]
    every = rows(*export(talk, tmp_path / "all.csv", ExportOptions(everything=True)))
    assert list(every[0])[:5] == ["trial", "status", "provenance", "core_clock_mhz", "latency_ms"]
    assert [float(row["average_power_mw"]) for row in every] == [34.06, 22.6, 22.9]


def test_all_trials_as_json(sixty, tmp_path):
    data = json.loads(
        export(sixty, tmp_path / "all.json", ExportOptions(everything=True))[0].read_text()
    )
    assert (data["format"], data["trials"], len(data["points"])) == (1, 61, 61)
    assert (data["points"][0]["reason"], data["points"][0]["latency_ms"]) == ("crashed", None)
    assert data["points"][1]["details"]["latency_ms"]["high"] == pytest.approx(4.25)


def test_no_cell_is_a_formula_and_the_table_reads_back(awkward, awkward_values, run_of, tmp_path):
    [path] = export(awkward, tmp_path / "all.csv", ExportOptions(everything=True))
    assert "'=1+1" in [row["name"] for row in rows(path)]
    again = run_of(path, latency="1ms").results
    assert [again.batch.config(row)["name"] for row in range(len(again))] == awkward_values


def test_an_exported_estimate_is_still_an_estimate_when_read_back(untuned, run_of, tmp_path):
    [path] = export(untuned, tmp_path / "front.csv", ExportOptions())
    again = run_of(path).results
    assert set(again.batch.names) == set(untuned.results.batch.names)
    assert again.result(0).figures["latency"].provenance == "estimated"


def test_a_front_holds_only_what_ends_within_the_period(estimated, tmp_path):
    [path] = export(estimated, tmp_path / "all.json", ExportOptions())
    times = [point["latency_ms"] for point in json.loads(path.read_text())["front"]]
    assert len(times) > 1 and max(times) <= 3
    table = rows(*export(estimated, tmp_path / "front.csv", ExportOptions()))
    assert [float(row["latency_ms"]) for row in table] == pytest.approx(times)


@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize(
    ("table", "outcome", "clock"),
    [
        ("100,4,10,\n200,2,20,", "pass", 200),  # The frugal one overruns the period.
        ("100,2.9,24 ± 2,\n200,2,24.5,", "pass", 200),
        ("100,2.9,24 ± 2,\n200,2,crashed,", "too_close", 100),
        ("100,4,10,\n200,3.5,20,", "fail", 200),
    ],
)
def test_a_table_reads_back_to_the_same_verdict(
    run_of, tmp_path, table, outcome, clock, everything
):
    header = "clock [MHz],latency [ms],power over 3 ms [mW],notes\n"
    first = run_of(header + table, average_power="25mW")
    [path] = export(first, tmp_path / "back.csv", ExportOptions(everything))
    for found in map(answer, (first, run_of(path, average_power="25mW"))):
        assert (found["verdict"], found["best"]["config"]) == (outcome, {"core_clock_mhz": clock})
        assert found["period_ms"] == 3


def test_a_row_that_lacked_a_corner_cannot_pass_when_read_back(run_of, tmp_path):
    table = "mode,Ambient (°C),latency_ms\na,-20,1\nb,-20,2\nb,70,2.5\n"
    [path] = export(run_of(table), tmp_path / "back.csv", ExportOptions(everything=True))
    best = answer(run_of(path, latency="3ms"))["best"]
    assert (best["config"], best["latency_ms"]) == ({"mode": "b"}, 2.5)
    assert answer(run_of(path, latency="2ms"))["verdict"] != "pass"


def test_the_summary_has_the_verdict_and_its_remedy_and_values_stay_text(
    talk, awkward, awkward_values, tmp_path
):
    markdown = MarkdownIt("commonmark").enable("table")

    def rendered(run):
        [path] = export(run, tmp_path / "summary.md", ExportOptions())
        return ElementTree.fromstring(f"<p>{markdown.render(path.read_text('utf-8'))}</p>")

    failing = rendered(talk.under(Overrides.parse(average_power="20mW")))
    assert failing.find("p/strong").text == "FAIL (imported from a table)."
    assert "2.6 mW (13.0%) over" in [cell.text for cell in failing.iter("td")]
    assert "dse best RUN --average-power 22.6mW\n" in [code.text for code in failing.iter("code")]
    cells = {cell.text for cell in rendered(awkward).iter("td")}
    assert cells >= {f"name={value}" for value in awkward_values}


def test_the_header_compiles_and_holds_the_winner(talk, bench, tmp_path, printed_by_c):
    export(talk, tmp_path / "w.h", ExportOptions())
    assert printed_by_c('"%d %d", DSE_CORE_CLOCK_HZ, DSE_PERIOD_US') == "192000000 3000"
    export(bench, tmp_path / "w.h", ExportOptions())
    chosen = printed_by_c('"%s %d %d", DSE_WEIGHTS, DSE_WEIGHTS_SRAM, DSE_WEIGHTS_FLASH')
    assert chosen == "sram 1 0"


def test_values_stay_text_in_the_header(awkward, awkward_values, tmp_path, printed_by_c):
    for run, value in each_winner(awkward, awkward_values):
        export(run, tmp_path / "w.h", ExportOptions())
        assert printed_by_c('"%s", DSE_NAME') == value


def test_names_that_look_alike_get_symbols_of_their_own(run_of, tmp_path, printed_by_c):
    table = (
        "knob.mode,knob.mode_a,knob.gain,knob.fast,latency_ms\na,-3,0.5,true,1\na+,4,2,false,2\n"
    )
    export(run_of(table), tmp_path / "w.h", ExportOptions())
    names = "DSE_MODE, 1-DSE_MODE_A, DSE_GAIN, DSE_FAST"
    assert printed_by_c(f'"%s %d %.1f %d", {names}') == "a 4 0.5 1"


def test_kconfig_reads_the_fragment_and_its_symbols(awkward, awkward_values, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export(awkward, tmp_path / "Kconfig", ExportOptions())
    for run, value in each_winner(awkward, awkward_values):
        export(run, tmp_path / "prj.conf", ExportOptions())
        export(run, tmp_path / "Kconfig.dse", ExportOptions())
        merged = kconfiglib.Kconfig("Kconfig")
        merged.load_config("prj.conf")
        for config in (merged, kconfiglib.Kconfig("Kconfig.dse")):
            assert config.syms["DSE_NAME"].str_value == value
            assert sum(symbol.str_value == "y" for symbol in config.unique_defined_syms) == 1
        assert (merged.warnings, merged.missing_syms) == ([], [])
    assert not (tmp_path / "ran").exists()


def test_the_winners_model_comes_with_its_settings(talk, tmp_path):
    (tmp_path / "run/build").mkdir(parents=True)
    (tmp_path / "run/build/model.pte").write_bytes(b"model")
    built = Record(
        {"core_clock": 192e6}, Result(files={"model": "model.pte"}), "build", "", "build"
    )
    run = replace(talk, folder=tmp_path / "run", records=[built])
    assert export(run, tmp_path / "w.h", ExportOptions())[1].read_bytes() == b"model"
    other = run.under(Overrides.parse(active_power="25mW"))
    with pytest.raises(InputError, match="no model was built for the best"):
        export(other, tmp_path / "other.pte", ExportOptions())


@pytest.mark.parametrize(
    ("name", "wish", "told"),
    [
        ("plot.jpg", ExportOptions(), "end it in .svg"),
        ("plot.png", ExportOptions(plot="parto"), "did you mean pareto"),
        (
            "plot.png",
            ExportOptions(plot="trace"),
            "no data for the trace plot; choose --plot from pareto",
        ),
        ("plot.png", ExportOptions(x="ram"), "--x: the run has no ram"),
        ("front.csv", ExportOptions(plot="knobs"), "are for plots"),
    ],
)
def test_what_cannot_be_exported_is_explained(talk, tmp_path, name, wish, told):
    with pytest.raises(InputError, match=told):
        export(talk, tmp_path / name, wish)
    assert not (tmp_path / name).exists()


def test_exporting_a_setting_that_does_not_pass_warns(dse, talk, tmp_path):
    passing = dse("export", talk.folder, "-o", "out/w.h")
    assert (passing.returncode, passing.stdout.strip(), passing.stderr) == (0, "out/w.h", "")
    failing = dse("export", talk.folder, "-o", "w.h", "--average-power", "20mW", "--json")
    assert "does not pass" in failing.stderr
    assert json.loads(failing.stdout)["verdict"] == "fail"
    assert "Verdict: FAIL" in (tmp_path / "w.h").read_text()


def test_the_report_can_be_written_again_under_another_budget(dse, talk, tmp_path):
    assert dse("report", talk.folder, "-o", "a.html", "--active-power", "25mW").returncode == 0
    assert "<b>155 MHz</b>" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert dse("report", "nowhere").returncode == 2
