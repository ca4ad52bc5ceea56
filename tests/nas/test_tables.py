import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest

import nas
from nas.data.prepare import new_inputs

N = 120
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "customer_id": rng.choice(10**9, N, replace=False),
        "size": np.where(np.arange(N) % 9, rng.normal(size=N).round(4), np.nan),
        "town": rng.choice(["Zürich", "Genève", "None"], N),
        "member": rng.choice([True, False], N),
        "floor": pd.Series(rng.choice(["1", "2", "B"], N)),
        "zip": rng.choice([1201, 8001, 8400], N),
        "joined": pd.Timestamp("2024-01-13 09:30") + pd.to_timedelta(rng.integers(0, 300, N), "D"),
        "comment": [f"said {i}, twice" for i in rng.permutation(N)],
        "label": rng.choice(["yes", "no"], N),
    }
)


@pytest.fixture
def load(tmp_path):
    def load(frame=FRAME, edit=lambda text: text, **options):
        (tmp_path / "t.csv").write_text(edit(frame.to_csv(index=False)), encoding="utf-8")
        return nas.load_data(tmp_path / "t.csv", **options)

    return load


def test_each_column_is_taken_for_what_it_is(load):
    data = load()
    assert {each.name: len(each.features) for each in data.schema.columns} == {
        "size": 1,
        "town": 3,
        "member": 2,
        "floor": 3,
        "zip": 3,
        "joined": 4,
    }
    notes = "\n".join(data.notes)
    assert all(repr(name) in notes for name in FRAME.columns[:-1])
    assert "Left out: 'customer_id' (an identifier), 'comment' (an identifier or free text" in notes
    row = FRAME[:1].assign(joined="1970-02-01 06:00")  # a Sunday
    assert new_inputs(row, data.schema)[0, -4:].tolist() == [31.25, 32, 6, 6]


def test_a_file_a_frame_and_an_array_give_the_same_features(load, tmp_path):
    data = load()
    expected, read = new_inputs(tmp_path / "t.csv", data.schema), pd.read_csv(tmp_path / "t.csv")
    inputs = FRAME.drop(columns="label")
    forms = [read, FRAME, read.convert_dtypes(), read.iloc[:, ::-1], read.astype({"town": "category", "zip": float})]
    forms += [read.rename(columns=str.upper), inputs.to_numpy(), inputs.to_numpy().tolist(), expected]
    for form in forms:
        np.testing.assert_array_equal(new_inputs(form, data.schema), expected)
    ones = FRAME.floor == "1"  # alone, pandas would read these as numbers
    np.testing.assert_array_equal(new_inputs(FRAME[ones].assign(floor=1.0), data.schema), expected[ones])
    assert nas.load_data(FRAME).fingerprint == data.fingerprint
    np.testing.assert_array_equal(nas.load_data((inputs, FRAME.label)).train.x, data.train.x)


EDITS = {
    "case": lambda text: text.replace("Zürich", "ZÜRICH", 3).replace(",yes\n", ",Yes\n", 3),
    "accents": lambda text: text.replace("Genève", unicodedata.normalize("NFD", "Genève"), 5),
    "question marks": lambda text: text.replace(",,", ",?,"),
    "units": lambda text: text.replace("label\n", "label\n,m²,,,,code,UTC,,\n"),
    "totals": lambda text: text + f"Total,{FRAME['size'].sum():.2f},,,,,,,\n",
    "header again": lambda text: text + text.partition("\n")[0] + "\n",
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_untidy_file_gives_the_clean_ones_data(load, edit):
    assert load(edit=EDITS[edit]).fingerprint == load().fingerprint


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M", "%Y/%m/%d %H:%M", "%FT%TZ"]
)
def test_dates_in_any_usual_form(load, form):
    assert load(FRAME.assign(joined=FRAME.joined.dt.strftime(form))).fingerprint == load().fingerprint


def test_dates_that_could_be_either_way_round_need_a_kind(load):
    days = np.arange(N) % 12 + 1
    frame = FRAME.assign(joined=[f"{day:02}/02/2024" for day in days])
    with pytest.raises(nas.DataError, match=r"row 2, column 'joined': '01/02/2024' may have.*day-first date"):
        load(frame)
    for kind, expected in (("day-first date", 34), ("month-first date", 62)):
        schema = load(frame, kinds={"joined": kind}).schema
        assert new_inputs(frame[2:3], schema)[0, -3] == expected


def test_an_unseen_category_is_reported(load):
    schema = load().schema
    with pytest.warns(UserWarning, match=r"'town' has categories that training never saw, in 1 of 2 rows: \['Bern'\]"):
        new_inputs(FRAME[:2].assign(town=["Bern", "zürich"]), schema)
    with warnings.catch_warnings(action="error"):
        new_inputs(FRAME, schema)


@pytest.mark.parametrize(
    ("name", "values", "is_kept"),
    [
        ("Patient", rng.permutation(N) + 5000, False),
        ("account", np.cumsum(rng.integers(1, 50, N)), False),
        ("hash", [f"{i:x}" for i in rng.integers(2**40, size=N)], False),
        ("population", (3000 * 1.02 ** np.arange(N)).astype(int), True),
        ("year", np.arange(N) + 1900, True),
        ("income", rng.choice(10**6, N, replace=False), True),
        ("paid", rng.choice(10**6, N, replace=False), True),
        ("price", [f"${value:,.2f}" for value in rng.uniform(10, 9999, N)], True),
    ],
)
def test_identifiers_are_left_out_and_quantities_kept(load, name, values, is_kept):
    frame = FRAME[["size", "label"]].assign(**{name: values})
    assert (nas.data.Column(name) in load(frame).schema.columns) == is_kept


def test_case_is_kept_where_it_must_mean_something(load):
    data = load(FRAME.assign(town=rng.choice(["AA", "Aa", "aa"], N), label=np.resize([*"abcdeABCDE"], N)))
    assert data.schema.columns[1].categories == ("AA", "Aa", "aa") and data.schema.outputs == 10


def test_blanks_get_a_flag_only_where_they_tell(load):
    telling = FRAME.assign(size=FRAME["size"].mask((FRAME.label == "yes") & (np.arange(N) % 3 > 0)))
    data = load(telling)
    assert data.schema.columns[0].flagged and not load().schema.columns[0].flagged
    np.testing.assert_array_equal(data.train.x[:, 1], np.isnan(data.train.x[:, 0]))


def test_a_target_that_is_not_named_is_announced_or_refused(load):
    assert "The target is the last column, 'member'" in load(FRAME[["size", "member"]]).notes[0]
    for name, what in (("joined", "a date"), ("customer_id", "an identifier")):
        with pytest.raises(nas.DataError, match=f"which column is the target.*{what}"):
            load(FRAME[["size", name]])


def test_a_competitions_unlabelled_test_file_names_the_target(tmp_path):
    frame = FRAME.rename(columns={"label": "churned"}).iloc[:, ::-1]
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame.drop(columns="churned").to_csv(tmp_path / "test.csv", index=False)
    data = nas.load_data(tmp_path)
    assert (data.schema.target, data.test) == ("churned", None) and "test.csv" in data.notes[-1]
    with pytest.raises(nas.DataError, match="no values of the target"):
        nas.load_data(tmp_path / "train.csv", target="churned", test=tmp_path / "test.csv")


def test_a_rating_called_average_is_no_summary(load):
    frame = FRAME.assign(town=np.resize(["good", "poor", "good", "average"], N))
    assert len(load(frame).with_validation_in_train().train.y) == N


def test_a_saved_model_reads_its_columns_as_before(load, tmp_path):
    schema = load().schema
    model = nas.Model(nas.Architecture.from_text("ip, relu 8, relu 8, softmax, op"), schema)
    model.save(tmp_path / "model")
    rows = FRAME.drop(columns="label").to_numpy()
    np.testing.assert_array_equal(nas.load_model(tmp_path / "model").predict_proba(rows), model.predict_proba(FRAME))
