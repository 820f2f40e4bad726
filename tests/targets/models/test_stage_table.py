import pytest

from power.errors import InputError
from targets.knobs import Knob
from targets.models.stage_table import read_stage_table

CLEAN = "stage,time [ms],clock [MHz]\nencoder,0.5,200\ndecoder,1.25,200\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "stages.csv").write_bytes(text.encode(encoding))
    return read_stage_table(tmp_path / "stages.csv", "npu")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        ("Profile of build 7\n\n" + CLEAN + "\nTotal,1.75,\n", "utf-8"),
        ("Stage,Latency (µs),clock_mhz\nEncoder,500,200\nDecoder,1250 us,200\n", "cp1252"),
        ('stage,cycles,kind\nencoder,"100,000",conv\ndecoder,"250,000",deconv\n', "utf-8"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text, encoding):
    rows = read(tmp_path, text, encoding)
    assert [(row.stage, round(row.cycles), row.when) for row in rows] == [
        ("encoder", 100_000, {}),
        ("decoder", 250_000, {}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has a stage column"),
        ("stage,time\na,1\n", "give its unit"),
        ("stage,time [ms]\na,1\n", "row 2: a time needs the clock"),
        ("stage,cycles\na,many\n", 'row 2, column "cycles": "many" is not a number'),
        ("stage,cycles\na,-5\n", "zero or more"),
        ("stage,cycles\na,1e999\n", "zero or more"),
        ("stage,cycles\na,1\na,2\n", "row 3: a on npu has a row already"),
        ("stage,cycles\na,1,5\n", "beyond the last header"),
        ("stage;cycles\na;1,500\n", "decimals or thousands"),
        ("stage,cycles,cycles\na,1,2\n", "there twice"),
        ("stage,cycles,bakend\na,1,dsp\n", "did you mean backend"),
        ("stage,cycles,after\na,1,b\nb,1,\n", "b is not a stage above a"),
        ("stage,cycles,every,share\na,1,1,1\nb,1,10,0.2\n", "every, share: would have no effect"),
        ("stage,cycles,time [ms],clock [MHz]\na,1000,5,100\n", "keep one of them"),
        ("stage,cycles\nsleep,1\n", "name the stage"),
        ("stage,cycles\n" + "".join(f"s{n},1\n" for n in range(65)), "more than 64 stages"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_table_gets_one_message(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_column_of_numbers_is_a_knob_that_a_study_can_name(tmp_path, load, figures):
    (tmp_path / "stages.csv").write_text("stage,width,cycles\na,32,1000\na,64,4000\nb,,500\n")
    model = load(tmp_path / "stages.csv")
    assert Knob("width", (32, 64)) in model.knobs()
    costs = model.costs((Knob("width", (32, 64, 96)),))
    assert figures(model, costs, {"width": 64})["inference"] == pytest.approx(4500 / 500e6)
    assert "no row for" in figures(model, costs, {"width": 96})
