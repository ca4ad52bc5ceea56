"""Problem files, `Study.add_table` and `tuner suggest`."""

import argparse
import csv
import io

import pytest

import tuner
from tuner.cli import suggest
from tuner.cli.problem_file import read_problem

SPACE = """
[space."température"]
type = "float"
low = 20
high = 90
[space.solvent]
type = "choice"
choices = ["water", "éther"]
[space.stirs]
type = "int"
low = 1
high = 9
when = { solvent = ["water"] }
"""
PROBLEM = 'maximize = "yield"\nseed = 0\n' + SPACE
RESULTS = """température,solvent,stirs,yield
25.5,water,2,0.31
80,éther,,0.52
61.25,water,7,0.78
40,éther,,0.4
70,water,5,
"""
FORMS = {
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "german": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "title": lambda text: "Batch 7, March\n\n" + text.replace("\n", "\n,,,\n"),
    "case and spaces": lambda text: text.upper().replace(",", " , "),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
    "extra columns": lambda text: "cost,task," + text.replace("\n", "\n12 €,ask Kim,") + ",,,",
}


@pytest.fixture
def ask(tmp_path, capsys):
    def call(results=RESULTS, *options, problem=PROBLEM):
        path = tmp_path / "results.csv"
        (tmp_path / "problem.toml").write_text(problem, "utf-8")
        if results is not None:
            path.write_bytes(results.encode())
        parser = argparse.ArgumentParser()
        suggest.add_arguments(parser)
        assert suggest.run(parser.parse_args([str(tmp_path / "problem.toml"), str(path), "-n", "2", *options])) == 0
        assert path.read_bytes() == results.encode() if results is not None else not path.exists()
        return capsys.readouterr().out

    return call


def rows(printed):
    return list(csv.DictReader(io.StringIO(printed)))


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_give_the_same_suggestions(ask, form):
    assert ask(FORMS[form](RESULTS)) == ask()


def test_suggestions_depend_on_results_and_pending_rows(ask):
    assert len({ask(), ask(RESULTS.replace("0.78", "0.1")), ask(RESULTS.replace("70,", "62,"))}) == 3


def test_a_missing_or_empty_file_starts_the_design_and_its_output_reads_back(ask):
    first = ask(None)
    assert first == ask("") == ask("température,solvent,stirs,yield\n")
    assert list(rows(first)[0]) == ["température", "solvent", "stirs"] and len(rows(first)) == 2
    assert not any(row in rows(first) for row in rows(ask(first)))


def test_pending_and_failed_rows_are_not_suggested_again(ask):
    problem = 'minimize = "y"\n[space.n]\ntype = "int"\nlow = 1\nhigh = 4\n'
    assert ask("n,y\n1,0.5\n2,\n4,Failed\n", problem=problem) == "n\n3\n"
    with pytest.raises(tuner.Exhausted):
        ask("n,y\n1,0.5\n2,\n3,\n4,1\n", problem=problem)


def test_fixed_values_and_the_files_own_columns(ask):
    results = "Note,Yield,Solvent,Stirs,Température\nfirst,0.3,water,2,25\n"
    printed = rows(ask(results, "--all-columns", "--fixed", "solvent=Water", "--fixed", "température=33.333333"))
    assert [[*list(row.values())[:3], row["Température"]] for row in printed] == [["", "", "water", "33.333333"]] * 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("95,water,2,0.3", "row 7, column 'température': 95.0 is outside"),
        (",water,2,0.3", "row 7, column 'température': the value is missing"),
        ("50,oil,2,0.3", "row 7, column 'solvent'"),
        ("50,water,2.5,0.3", "row 7, column 'stirs': 2.5 is outside"),
        ("50,éther,2,0.3", "row 7, column 'stirs': leave this empty"),
        ("50,water,2,high", "row 7, column 'yield': 'high' is not a number"),
    ],
)
def test_a_bad_cell_is_named(ask, row, message):
    with pytest.raises(ValueError, match=message):
        ask(RESULTS + row)


def test_a_misspelt_result_column_is_not_taken_for_pending_rows(ask):
    with pytest.raises(ValueError, match="no column 'yield'"):
        ask(RESULTS.replace("yield", "yeild"))


def test_rows_outside_the_space_can_be_allowed(ask):
    assert all(float(row["température"]) <= 90 for row in rows(ask(RESULTS + "95,water,2,0.9", "--allow-outside")))


def test_a_goal_from_the_file_steers_the_suggestions(ask):
    problem = 'seed = 0\n[space.x]\ntype = "float"\nlow = 0\nhigh = 10\n[models.y]\nnoise = 0.3\n'
    problem += '[[goals]]\ntype = "level_set"\nquantity = "y"\nlevels = [7]\n'
    results = "x,y\n" + "".join(f"{x},{x}\n" for x in (0, 2, 4, 10))
    assert all(5 < float(row["x"]) < 9 for row in rows(ask(results, problem=problem)))


def test_tasks_and_fidelities_make_a_round_trip(ask):
    problem = """minimize = "loss"
        seed = 0
        tasks = { train = ["loss"], measure = ["size"] }
        constraints.size.at_most = 5
        fidelity.hours.levels = [1, 8]
        space.x = { type = "float", low = 0, high = 1 }"""
    first, second = rows(ask("x,hours,task,loss,size\n0.2512345,,measure,,3\n0.75,,measure,,9\n", problem=problem))
    assert (first["x"], first["task"], second["task"]) == ("0.2512345", "train", "measure") and first["hours"] in "18"
    running = "x,hours,task,loss,size\n0.25,,measure,,3\n0.25,8,train,,\n"
    assert [row["task"] for row in rows(ask(running, problem=problem))] == ["measure"] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("maximize", "maximise", "did you mean 'maximize'"),
        ('maximize = "yield"', "", "name the metric"),
        ("high = 90", "", r"\[space.température\]: high is missing"),
        ("high = 90", 'high = "90"', "without quotes"),
        ("high = 90", 'high = 90\nlog = "false"', "true or false"),
        ("high = 90", "high = 90\nseed = 1", "top of the file"),
        ("high = 90", "high = 9,5", "not valid TOML.*line 7"),
        ('"float"', '"real"', "type must be one of"),
        ("seed = 0", 'method = "best"', "method must be one of"),
        ("seed = 0", "constraints.cost.below = 3", "unknown key 'below'"),
        ("seed = 0", 'goals = [{type = "level_set", quantity = "y"}]', "goal 1: levels is missing"),
        ("seed = 0", 'goals = [{type = "estimate", quantity = "y"}]', "from Python"),
    ],
)
def test_a_fault_in_the_problem_file_is_named(tmp_path, old, new, message):
    (path := tmp_path / "problem.toml").write_text(PROBLEM.replace(old, new), "utf-8-sig")
    with pytest.raises(ValueError, match="problem.toml: .*" + message):
        read_problem(path)


def test_add_table_adds_each_row_once_however_often_it_is_read(tmp_path):
    def opened():
        return tuner.Study({"x": tuner.Float(0, 1)}, minimize="y", store=tmp_path / "store", seed=0)

    (path := tmp_path / "past.csv").write_text("x,y,hours\n0.1,3,2\n0.1,3,2\n0.1,6,2\n0.5,,\n")
    for _ in range(2):
        with opened() as study:
            assert [job.params for job in study.add_table(path, cost="hours")] == [{"x": 0.5}]
            assert (len(study.history.finished), study.history.spent, study.best.metrics) == (3, 6, {"y": 4})
    path.write_text(path.read_text().replace("0.5,,", "0.5,1,"))
    with opened() as study:
        assert study.add_table(path) == [] and not study.history.running
        assert (len(study.history.finished), study.best.params) == (4, {"x": 0.5})
        path.write_text("x,y\n0.2,1\n7,1\n")
        with pytest.raises(ValueError, match="row 3"):
            study.add_table(path)
        assert len(study.history.settings) == 2
