"""Tables as people keep them. The talk's figures are published; the rest is arithmetic."""

import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from power.errors import InputError
from targets.figures import FIGURES, FigureKind
from targets.table import TableSettings, read_table

HEADERS = [
    "Core freq. [MHz]",
    "Inference time [ms]",
    "Power consumption during inference [mW]",
    "Power consumption over 3 ms with deep sleep [mW]",
]
ROWS = [[325, 1.41, 72.34, 34.06], [192, 2.39, 28.3, 22.6], [155, 2.97, 23.12, 22.9]]
TALK = "\n".join(",".join(map(str, row)) for row in [HEADERS, *ROWS]) + "\n"


def values(table, figure):
    return pytest.approx(list(table.results.values(figure)), nan_ok=True)


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_the_talks_headers_are_read_in_si(read):
    table = read(TALK)
    assert table.results.batch.config(1) == {"core_clock": 192e6}
    assert values(table, "latency") == [1.41e-3, 2.39e-3, 2.97e-3]
    assert values(table, "active_power") == [72.34e-3, 28.3e-3, 23.12e-3]
    assert values(table, "average_power") == [34.06e-3, 22.6e-3, 22.9e-3]
    assert table.results.values("energy")[1] == pytest.approx(28.3e-3 * 2.39e-3)
    assert table.period == pytest.approx(3e-3)
    assert table.results.result(1).figures["latency"].provenance == "imported"
    assert '"Core freq. [MHz]": knob core_clock in MHz' in table.readings


SAVED_ANOTHER_WAY = {
    "tabs": TALK.replace(",", "\t"),
    "semicolons and decimal commas": TALK.replace(",", ";").replace(".", ","),
    "Excel's hint": "sep=;\n" + TALK.replace(",", ";"),
    "CRLF and a byte order mark": TALK.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": TALK.replace("\n", "\r"),
    "UTF-16": TALK.replace(",", "\t").encode("utf-16"),
    "capitals": TALK.upper(),
    "titles, blanks and notes": f"RT700 results\n\n{TALK}\n,,,\nNote: at room temperature\n",
    "approximate values": TALK.replace("28.3", "~28.3").replace("22.6", "≈ 22.6"),
    "units in cells": TALK.replace("2.39", "2390 µs").replace("192", "0.192 GHz").encode("cp1252"),
    "markdown": "".join(
        f"| {' | '.join(map(str, row))} |\n" for row in [HEADERS, ["---"] * 4, *ROWS]
    ),
    "a header over two lines": TALK.replace("Core freq. [MHz]", '"Core freq.\n[MHz]"'),
    "a row of averages": TALK + "Average,2.26,41.25,26.52\n",
    "turned": "\n".join(",".join(map(str, row)) for row in zip(HEADERS, *ROWS, strict=True)),
    "xlsx": workbook([["RT700 results"], [], HEADERS, *ROWS]),
}


@pytest.mark.parametrize("way", SAVED_ANOTHER_WAY)
def test_a_table_saved_another_way_is_the_same_table(read, way):
    assert read(SAVED_ANOTHER_WAY[way]).digest == read(TALK).digest


def test_the_digest_notices_one_changed_digit(read):
    assert read(TALK.replace("22.9", "22.8")).digest != read(TALK).digest


@pytest.mark.parametrize(
    "header", ["latency [ms]", "Latency (ms)", "latency_ms", "Latency, ms", "latency / ms"]
)
def test_ways_to_name_a_unit(read, header):
    assert values(read(f'threads,"{header}"\n1,2.5\n'), "latency") == [2.5e-3]


@pytest.mark.parametrize(("mu", "encoding"), [("μ", "utf-8"), ("µ", "utf-8"), ("µ", "cp1252")])
def test_a_short_file_is_decoded_rightly(read, mu, encoding):
    assert values(read(f"n,latency [{mu}s]\n1,900\n".encode(encoding)), "latency") == [900e-6]


def test_a_metric_keeps_its_unit(read):
    table = read("m,latency_ms,accuracy,recall [%],f1\na,1,88%,70,0.5\n")
    assert table.units == {"metrics.accuracy": "%", "metrics.recall": "%"}
    assert values(table, "metrics.accuracy") == [88]


def test_units_may_have_a_row_of_their_own(read):
    table = read("clock,latency,average power\nMHz,us,mW\n192,2390,22.6\n")
    assert values(table, "latency") == [2.39e-3]


def test_current_and_cycles_become_power_and_time(read):
    table = read("clock [MHz],supply [V],cycles,avg current [uA]\n200,1.8,459000,12500\n")
    assert values(table, "latency") == [459000 / 200e6]
    assert values(table, "average_power") == [1.8 * 12.5e-3]


def test_a_current_has_no_default_voltage(read):
    text = "clock [MHz],latency [ms],average current [mA]\n192,2.39,10\n"
    with pytest.raises(InputError, match="--voltage"):
        read(text)
    assert values(read(text, voltage="3.3 V"), "average_power") == [33e-3]


def test_an_average_worked_out_from_active_and_sleep_power_is_an_estimate(read):
    text = "mode,latency [ms],active power [mW],sleep power [mW]\na,1,30,2\n"
    figure = read(text, period=4e-3).results.result(0).figures["average_power"]
    assert (figure.value, figure.provenance) == (pytest.approx(9e-3), "estimated")


def test_repeats_give_the_worst_latency_and_students_interval(read):
    rows = "".join(f"192,{n},{t},{p}\n" for n, (t, p) in enumerate([(2, 21), (3, 22), (2, 23)]))
    table = read(f"clock_mhz,run,latency_ms,avg_power_mw\n{rows}")
    figures = table.results.result(0).figures
    assert len(table.results) == 1
    assert figures["latency"].value == pytest.approx(3e-3)
    # The deviation is 1 mW, and t is 4.303 at two degrees of freedom.
    assert figures["average_power"].high == pytest.approx((22 + 4.303 / 3**0.5) * 1e-3, rel=1e-4)


def test_a_stated_spread_is_an_interval(read):
    figure = read("mode,latency [ms]\na,2.0 ± 0.1\n").results.result(0).figures["latency"]
    assert (figure.low, figure.high) == pytest.approx((1.9e-3, 2.1e-3))


def test_blanks_and_crashes_never_become_numbers(read):
    table = read("clock_mhz,latency_ms,avg_power_mw\n1,2,n/a\n2,crashed,\n3,,\n4,1,5\n")
    assert values(table, "average_power") == [*[float("nan")] * 3, 5e-3]
    failures = [str(table.results.result(row).failure) for row in (1, 2)]
    assert failures == ["crashed", "no results in the table"]


def test_one_end_of_an_interval_counts_and_so_does_a_crash_in_its_column(read):
    results = read("model,latency_ms,latency_ms_high\na,1,3.5\nb,2,\nc,1.5,crashed\n").results
    assert results.batch.names == ["model"]
    assert results.columns["latency"].high[:2] == pytest.approx([3.5e-3, 2e-3])
    assert results.result(2).failure.text == "crashed"


def test_a_failure_has_a_code(read):
    rows = "a,failed,wrong output,1\nb,failed,cannot open output directory: no match,1\nc,ok,,\n"
    failures = read(f"build,status,reason,latency_ms\n{rows}").results.failures
    assert [text.code for text in failures] == ["wrong_output", "row_failed", "no_results"]


@pytest.mark.parametrize("header", ["peak_ram_kib", "Highest stack [KiB]"])
def test_a_new_row_of_figures_is_read(read, monkeypatch, header):
    kind = FigureKind("peak_ram", "KiB", "highest stack", "worst", "timer")
    monkeypatch.setitem(FIGURES, "peak_ram", kind)
    table = read(f"mode,ram [KiB],{header}\na,8,2\na,8,3\n")
    assert (values(table, "ram"), values(table, "peak_ram")) == ([8192], [3072])


def test_a_result_never_becomes_a_knob(read):
    table = read("threads,Accuracy,Temp (°C),notes,latency_ms\n1,0.93,41,hot,2\n2,0.92,35,,1\n")
    assert table.results.batch.names == ["threads"]
    assert {"metrics.accuracy", "metrics.temp"} < table.results.columns.keys()


def test_a_column_for_each_backend_becomes_a_knob(read):
    table = read('Input,Operators on the NPU,"CPU, ms","With the NPU, ms"\n224x224,82 of 88,37,3\n')
    assert table.results.batch.config(1) == {"input": "224x224", "backend": "npu"}
    assert values(table, "latency") == [37e-3, 3e-3]
    assert values(table, "metrics.delegated") == [0, 82]


@pytest.mark.parametrize(
    ("text", "told", "answer"),
    [
        ("mode,latency_ms,power_mw\na,2,5\n", "during inference, or", {"power_mw": "active_power"}),
        ("mode,latency\na,2\n", "has no unit", {"latency": "latency [ms]"}),
        ("mode,latency [m sec]\na,2\n", "further words", {"latency [m sec]": "latency [ms]"}),
    ],
)
def test_an_ambiguous_column_is_asked_about_and_a_map_answers(read, text, told, answer):
    with pytest.raises(InputError, match=f"{told}.*\n +--column"):
        read(text)
    assert read(text, columns=answer).results.ok.all()


def test_a_comma_that_could_mark_thousands_is_asked_about(read):
    text = "mode;latency [ms]\na;2,390\n"
    with pytest.raises(InputError, match=r"row 2.*decimals or thousands"):
        read(text)
    assert values(read(text, decimal="comma"), "latency") == [2.39e-3]
    assert values(read(text, decimal="point"), "latency") == [2.39]


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("", "found no header"),
        ("mode,latency_ms\n", "no rows"),
        ("mode,latency_ms\na,2\nb,fast\nc,3\n", 'row 3, column "latency_ms": "fast": is not a num'),
        ("mode,latency_ms\na,2\nb,\x1b[2J1\nc,3\n", r'"\?\[2J1": is not a number'),
        ("mode,latency_ms\na,-2\n", "is not a number of its kind"),
        ("mode,latency_ms\na,2 mW\n", "is not a number of its kind"),
        ("clock_mhz,latency_ms\n192,2,39\n", "beyond the last header"),
        ("backend,clock_mhz,latency_ms\nnpu,192,2\n,155,3\ndsp,192,9\n,155,11\n", "the one above"),
        ("mode,cycles\na,1000\n", "no column .core_clock"),
        (b"\xd0\xcf\x11\xe0old", "save it as plain xlsx"),
        (b"PK\x03\x04cut", "not a readable xlsx"),
        ("a,latency_ms\n" + "1,2\n" * 2**20, "more than 1,048,576 rows"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_bad_tables_get_one_clear_message(read, content, told):
    with pytest.raises(InputError, match=told):
        read(content)


def test_a_workbook_with_two_tables_asks_which(read):
    book = workbook([HEADERS, *ROWS])
    second = book.create_sheet("Rev B")
    for row in [HEADERS, ROWS[0]]:
        second.append(row)
    with pytest.raises(InputError, match=r"Sheet.*Rev B.*\n +--table 1"):
        read(book)
    assert len(read(book, sheet="rev b").results) == 1


def test_a_workbooks_merged_cells_and_number_formats_count(read):
    book = workbook([["backend", "clock [MHz]", "latency"], ["npu", 192, 2.391], [None, 155, 2.97]])
    book.active.merge_cells("A2:A3")
    for cell in ("C2", "C3"):
        book.active[cell].number_format = '0.00 "ms"'
    table = read(book)
    assert table.results.batch.config(1) == {"backend": "npu", "core_clock": 155e6}
    assert values(table, "latency") == [2.391e-3, 2.97e-3]


def test_a_workbook_that_unpacks_too_large_is_refused(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "big", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(101 << 20))
    with pytest.raises(InputError, match="unpacks to over 100 MiB"):
        read((tmp_path / "big").read_bytes())


def test_published_tables(answered, shared_data):
    streaming = answered((shared_data / "tables/mcu_streaming_duty_cycle.csv").read_bytes())
    assert streaming.results.values("average_power")[0] == pytest.approx(30.4526e-3)
    assert streaming.period == pytest.approx(32e-3, rel=0.01)
    cycles = answered((shared_data / "tables/apollo510_executorch_op_cycles.csv").read_bytes())
    assert cycles.results.values("latency")[0] == pytest.approx(92689 / 96e6)


CELLS = st.sampled_from(
    [
        *HEADERS,
        "cycles",
        "V",
        "status",
        "",
        "1",
        "2,5",
        "0",
        "~3 ms",
        "1e999",
        "fail",
        "3 of 4",
        '"',
    ]
)


@given(st.lists(st.lists(CELLS, max_size=5), max_size=6), st.sampled_from(",;\t"))
def test_any_table_is_read_or_refused(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join(map(separator.join, rows)))
    try:
        assert len(read_table(TableSettings(path=path)).results) > 0
    except InputError as error:
        assert str(error).startswith(str(path))
