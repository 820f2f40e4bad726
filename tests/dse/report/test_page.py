"""report.html in a real browser."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from dse.judging.budget import Overrides
from dse.report.export import ExportOptions, export
from dse.report.page import write_report
from dse.report.wording import OUTCOMES, varied
from targets.knobs import show_config


@pytest.fixture(scope="module")
def browser(missing):
    program = shutil.which("chromium") or missing("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a run's report or a file. Any console error or request fails the test."""
    context, faults = browser.new_context(offline=True), []
    context.set_default_timeout(90_000)

    def visit(where):
        path = write_report(where) if hasattr(where, "folder") else where
        page = context.new_page()
        page.on("console", lambda m: faults.append(m.text) if m.type in ("error", "warning") else 0)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda r: faults.append(r.url) if r.url != path.as_uri() else 0)
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert faults == []


TYPE_IN = """(limits) => Object.entries(limits).forEach(([figure, value]) => {
  const box = document.querySelector(`.slider:has([name="${figure}"]) [type="number"]`);
  box.value = value;
  box.dispatchEvent(new Event("input"));
})"""


def settle(page):
    page.evaluate("new Promise((done) => setTimeout(done))")


def winner(page, **limits):
    """The verdict and the settings beside the sliders, once these limits are typed in."""
    page.evaluate(TYPE_IN, limits)
    settle(page)
    outcome = page.text_content("#outcome").removesuffix(":").removesuffix(", nearest")
    return outcome, page.text_content("#winner").replace("\n", ", ")


def by_python(run, **flags):
    run = run.under(Overrides.parse(**flags))
    return OUTCOMES[run.verdict.outcome], show_config(varied(run, run.verdict.best))


def star(page):
    return page.evaluate("pareto.data.filter((t) => t.marker?.symbol === 'star').map((t) => t.x)")


def test_the_verdict_comes_first_and_the_sliders_move_the_winner(visit, talk):
    page = visit(talk)
    first = page.inner_text("section")
    for text in ("Pass", "imported", "192 MHz", "22.6 mW", "2.4 mW (9.6%) to spare"):
        assert text in first
    assert star(page) == [[2.39]]
    page.fill('[name="average_power"]', "35")
    page.fill('[name="latency"]', "2")
    assert winner(page) == ("Pass", "core_clock=325 MHz")
    assert star(page) == [[1.41]]
    assert "325 MHz" in page.inner_text("#trials .best")
    assert page.inner_text("#command") == "dse best RUN --latency 2ms --average-power 35mW"
    page.click("#restore")
    assert winner(page) == ("Pass", "core_clock=192 MHz")


def test_the_page_judges_as_dse_best_does(visit, sixty):
    page, random, outcomes = visit(sixty), np.random.default_rng(0), set()
    for time, power, energy in (
        random.uniform((1.3, 14, 50), (4, 34, 90), (24, 3)).round(2).tolist()
    ):
        expected = by_python(
            sixty, latency=f"{time}ms", average_power=f"{power}mW", energy=f"{energy}uJ"
        )
        assert winner(page, latency=time, average_power=power, energy=energy) == expected
        outcomes.add(expected[0])
    assert len(outcomes) == 3


def test_a_deadline_beyond_the_period_admits_nothing_more(visit, untuned):
    page = visit(untuned)
    assert winner(page, latency=9) == by_python(untuned, latency="9ms")
    assert "period of 3 ms" in page.inner_text("#hint")
    assert "smallest budget that some trial would pass" in page.inner_text("#remedy")
    assert "power.voltage_exponent" in page.inner_text("#assumed")


def test_a_million_configurations_make_a_small_page_with_the_right_winners(visit, million):
    assert write_report(million).stat().st_size < 10e6
    page = visit(million)
    for deadline in (2.9, 2.5):
        assert winner(page, latency=deadline) == by_python(million, latency=f"{deadline}ms")


def test_the_table_sorts_filters_and_keeps_failed_trials(visit, sixty):
    page = visit(sixty)
    assert page.locator("#trials tbody tr").count() == 61
    page.click("#trials th:has-text('Latency') button")
    times = page.locator("#trials tbody td:nth-child(3)").all_inner_texts()
    assert times[-1] == ""
    assert list(map(float, times[:-1])) == sorted(map(float, times[:-1]))
    page.fill("#filter", "failed")
    assert "crashed" in page.inner_text("#trials tbody")
    assert page.locator("#trials tbody tr").count() == 1


def test_the_axes_can_be_chosen(visit, talk):
    page = visit(talk)
    page.select_option("#x-axis", "active_power")
    settle(page)
    assert star(page) == [[28.3]]
    assert page.text_content("#pareto .xtitle") == "Active power (mW)"


def test_sections_are_there_only_with_their_data(visit, bench, cliff):
    page = visit(bench)
    for plot in ("pareto", "sweet-spot", "stages", "trace", "knobs"):
        assert page.locator(f"#{plot} .trace").count() > 0
        assert "simulated, not measured" in page.text_content(f"#{plot} .gtitle")
    assert "0.9 V" in page.text_content("#sweet-spot")
    assert "hours on 660 mWh" in page.inner_text("#battery")
    page = visit(cliff)
    assert page.locator("#stages, #trace, #battery, #assumed").count() == 0
    assert "A cliff from input=224x224" in page.inner_text(".finding")


def test_knob_values_stay_text(visit, awkward, awkward_values):
    page = visit(awkward)
    assert page.locator("#trials tbody td:nth-child(5)").all_inner_texts()[0] == awkward_values[0]
    assert awkward_values[0] in page.inner_text("#verdict")
    assert "name: </script>" in page.text_content("#knobs")
    for deadline, value in enumerate(awkward_values, 1):
        assert winner(page, latency=deadline) == ("Pass", f"name={value}")
        page.evaluate(
            "Plotly.Fx.hover(pareto, [{curveNumber: pareto.data.length - 1, pointNumber: 0}])"
        )
        page.wait_for_function("(text) => pareto.textContent.includes(text)", arg=f"name={value}")
    assert page.evaluate("window.ran") is None


def test_the_report_says_how_each_column_was_read(visit, talk):
    said = visit(talk).inner_text("#readings")
    assert "Core freq. [MHz]" in said
    assert "Inference time [ms]" in said


def test_a_run_in_which_every_trial_failed_has_a_report(visit, sixty, tmp_path):
    failed = replace(sixty.results.take(np.array([0])), columns={})
    write_report(replace(sixty, results=failed), tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert "crashed" in page.inner_text("#trials")
    assert page.locator("#pareto").count() == 0


def test_single_plots_as_pages(visit, talk, tmp_path):
    pareto, sweep, *_ = export(talk, tmp_path / "plot.html", ExportOptions(plot="all", y="energy"))
    assert visit(pareto).text_content("#pareto .ytitle") == "Energy (µJ)"
    assert "core_clock (MHz)" in visit(sweep).text_content("#plot")


def test_writing_a_report_imports_nothing_heavy(talk):
    script = (
        "import sys, pathlib, dse.report.page, dse.store.folder as f;"
        "run = f.load_run(pathlib.Path(sys.argv[1]));"
        "dse.report.page.write_report(run);"
        "print(*{'pandas', 'matplotlib', 'optuna', 'scipy'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", script, talk.folder], capture_output=True)
    assert (done.returncode, done.stdout.strip()) == (0, b"")
