import random
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

from tuner.sheets import SheetError, body, read_table, reading, to_csv, write_table

NAMES = ["température", "solvent", "yield"]
CLEAN = "température,solvent,yield\n20.5,éthanol,1.234\n-30,water,\n1500,water,0.25\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, columns=None, as_written=True):
        path = tmp_path / "results.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns, as_written)

    return read


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "decimal commas": EUROPEAN,
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs and commas": EUROPEAN.replace(";", "\t"),
    "quoted commas": 'température,solvent,yield\n"20,5",éthanol,"1,234"\n-30,water,\n1500,water,"0,25"\n',
    "sep": "sep=;\n" + EUROPEAN,
    "title": "Screen 3; March, by hand\n\n" + CLEAN,
    "titles with commas": "Screen 3, March\nLab 2, bench 4\n" + EUROPEAN,
    "padded title": "Screen,,\nBatch,7,\n,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " ,\N{NO-BREAK SPACE}"),
    "spaces around quotes": CLEAN.replace("water", ' "water" '),
    "combining accents": unicodedata.normalize("NFD", CLEAN),
    "units": CLEAN.replace("yield\n", "yield\n°C,,g/g\n"),
    "one unit": CLEAN.replace("yield\n", "yield\nK,,-\n"),
    "types and units": CLEAN.replace("yield\n", "yield\nDATA,DATA,DATA\n[°C],,\n"),
    "question mark": CLEAN.replace("water,\n", "water,?\n"),
    "ragged padding": CLEAN.replace("1.234", "1.234,,").replace("0.25", "0.25,,,,,,,,"),
    "short row": CLEAN.replace("water,\n", "water\n"),
    "header again": CLEAN.replace("-30", "température,solvent\n-30"),
    "minus sign and NA": CLEAN.replace("-30,water,", "\N{MINUS SIGN}30,water,NA"),
    "thousands": CLEAN.replace("1500", '"1,500"'),
    "european thousands": EUROPEAN.replace("1500", "1.500,0"),
    "spaced thousands": EUROPEAN.replace("1500", "1\N{NARROW NO-BREAK SPACE}500"),
}


def assert_clean(table):
    np.testing.assert_array_equal(table.numbers("température"), [20.5, -30, 1500])
    np.testing.assert_array_equal(table.numbers("yield"), [1.234, np.nan, 0.25])
    assert table.choices("solvent", ["water", "éthanol"]) == ["éthanol", "water", "water"]
    assert [table.is_numeric(name) for name in table.header] == [True, False, True]


@pytest.mark.parametrize("columns", [None, NAMES], ids=["alone", "named"])
@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form, columns):
    assert_clean(read(SAVED[form], columns))
    assert_clean(read(SAVED[form], columns, as_written=False))


def test_a_header_may_be_years(read):
    assert read("country,2000,2005,2010,2015,2020\nOz,1,2,3,4,5\x1a").numbers("2020").tolist() == [5]


def test_a_first_experiment_is_not_taken_for_units(read):
    assert len(read("kind,a,b\nx,failed,failed\ny,1,2\n")) == len(read("kind,a\nx,soon\ny,1\n")) == 2


def test_a_windows_code_page_reads_until_a_letter_beyond_ascii_is_needed(read):
    table = read("yield;solvent;mass;durée\n0,25;éthanol;1\xa0500,5;3 µs\n".encode("cp1252"), ["yield", "solvent"])
    assert table.numbers("yield").tolist() == [0.25]
    with pytest.raises(SheetError, match=r"row 2, column 'solvent'.*not Unicode.*CSV UTF-8"):
        table.texts("solvent")
    with pytest.raises(SheetError, match=r"row 2, column 'mass'.*not Unicode.*CSV UTF-8"):
        table.numbers("mass")
    with pytest.raises(SheetError, match=r"row 1: the header .*not Unicode.*CSV UTF-8"):
        read(EUROPEAN.encode("cp1252"), NAMES)
    with pytest.raises(SheetError, match="CSV UTF-8"):
        read("масса,объём\n1,2\n".encode("cp1251"))


def test_a_replacement_character_in_a_utf8_file_is_text(read):
    assert read("a,b\n1,é\ufffd\n").texts("b") == ["é\ufffd"]


def test_rows_carry_their_lines_in_the_file(read):
    table = read('Title\n\na,note\n1,"two\nlines"\n\n2,x\n')
    assert list(table.rows()) == [(4, ("1", "two\nlines")), (7, ("2", "x"))]
    assert "results.csv, row 7, column 'a': too high" in str(table.error(1, "A", "too high"))


def test_expected_names_find_a_header_under_a_title_as_wide_as_it(read):
    assert read("Operator,Lab\nx,y\n1,2\n", ["X", "y"]).numbers("x").tolist() == [1]


@pytest.mark.parametrize("content", ["", "\n \n", b"\xef\xbb\xbf", b"\xff\xfe", ";;\n;;\n", "sep=;\n"])
def test_an_empty_file_is_an_empty_table(read, content):
    table = read(content, ["a"])
    assert (len(table), table.header) == (0, ())


def test_a_header_alone_has_empty_columns(read):
    table = read("Plan\na;b\n", ["a", "b"])
    assert (table.numbers("a").shape, table.texts("b")) == ((0,), [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n7;1\n1.234;2\n", r"row 3, column 'a': '1.234' is ambiguous"),
        ("a;b\n1,234;2\n", r"row 2, column 'a': '1,234' is ambiguous"),
        ("a;b\n0,5;1\n1.234;2\n", r"row 3, column 'a': '1.234' is ambiguous"),
        ("a;b\n1.234;0,5\n", r"row 2, column 'a': '1.234' is ambiguous"),
        ("a\tb\n1.234\t1\n1,234\t2\n", r"row 2, column 'a': '1.234' is ambiguous"),
        ('a,b\n"1,234",2\n', r"row 2, column 'a': '1,234' is ambiguous"),
        ("a,b\n1,2\n12 kg,3\n", r"row 3, column 'a': '12 kg' is not a number"),
        ("a,b\n1_0,2\n", "not a number"),
        ("a,b\n1.2.3,2\n", "not a number"),
        ("a,b\n85%,2\n", "percent"),
        ("a,b\n1,2\n1,5,2\n", r"row 3: '2' stands in column 3"),
        ('a,b\n1,"open\n2,x\n', "row 2: a quote is not closed"),
        ('a,b\n1,"open', "row 2: a quote is not closed"),
        ('a,b\n1,"open\n2,"again\n3,x\n', "row 2: a quote is not closed"),
        ('a,"b\n1,2\n', "never closed"),
        ("a,a\n1,2\n", "2 columns have this name"),
        ("x,y\n1,2\n", "no column 'a'; the header has 'x', 'y'"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "row 1: .* needs a header"),
        (b"PK\x03\x04\x14\x00\x06\x00\xff", "not a text table"),
    ],
)
def test_what_is_ambiguous_or_malformed_is_named(read, content, message):
    for as_written in (True, False):
        with pytest.raises(SheetError, match=message):
            read(content, as_written=as_written).numbers("a")


def test_names_that_differ_only_in_case_stay_apart(read):
    table = read("T,t,Learning Rate\n1,2,3\n", ["t", "T"])
    assert [table.numbers(name)[0] for name in ("T", "t", "learning_rate")] == [1, 2, 3]
    with pytest.raises(SheetError, match="each need a column"):
        read("T,x\n1,2\n", ["t", "T"])


def test_choices_match_by_text_or_value(read):
    table = read("a;b\n0,50;TRUE\n8.0;\nAuto;maybe\n")
    assert table.choices("a", [0.5, 8, "auto"]) == [0.5, 8, "auto"]
    with pytest.raises(SheetError, match="row 4, column 'b': 'maybe' is not a choice"):
        table.choices("b", [True, False])


def test_size_limits(read, monkeypatch):
    monkeypatch.setattr(body, "MAX_CELLS", 4)
    assert len(read("a,b\n1\n2\n")) == 2
    with pytest.raises(SheetError, match="limit of 4 cells"):
        read("a,b\n1\n2\n3\n")
    monkeypatch.setattr(reading, "MAX_BYTES", 7)
    with pytest.raises(SheetError, match="file is larger than the limit"):
        read("a,b\n1,2\n")


def test_a_long_table_keeps_every_row_in_order(read):
    table = read("a;b\n" + "".join(f"{i};{i},5\n" for i in range(25_000)))
    np.testing.assert_array_equal(table.numbers("b"), np.arange(25_000) + 0.5)
    assert table.lines[-1] == 25_001


def test_text_cannot_start_a_formula():
    rows = [["=1+1", -1.5], [" @SUM(A1)", None], ["x;-2+3", 2]]
    assert to_csv(["+a", "b"], rows) == "'+a,b\n'=1+1,-1.5\n'@SUM(A1),\n\"x;'-2+3\",2\n"


def test_what_is_written_reads_back(tmp_path):
    rng, path = random.Random(0), tmp_path / "out.csv"
    for _ in range(150):
        texts = ["".join(rng.choices("=+-@'\";,|\t\n é1a", k=rng.randrange(6))).strip() for _ in range(5)]
        numbers = [rng.choice([1.234, -7, rng.gauss(0, 1e-7), np.float64(0.1), -np.inf]) for _ in texts]
        write_table(path, ["=text", "x;y"], zip(texts, numbers))
        table = read_table(path)
        assert (table.texts("=text"), table.numbers("x;y").tolist()) == (texts, numbers)


def test_importing_loads_no_heavy_library():
    code = "import sys, tuner.sheets; sys.exit(bool({'pandas', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
