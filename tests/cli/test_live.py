"""Following a search that is running."""

import http.client
import subprocess
import sys
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

import tuner
from tests.cli.test_report import CHROMIUM, HOSTILE, simulated
from tests.runner.support import PATIENCE, launch, output_of, wait_for
from tuner.report.figures import log_scale
from tuner.report.server import ReportServer
from tuner.study.follower import Follower

SEARCH = """
    import pathlib, sys, time, tuner

    @tuner.tune(space={"x": tuner.Float(0, 1)}, minimize="loss", fidelity={"n": tuner.Fidelity(9, 9, resumable=True)})
    def train(trial, x):
        print("words of", trial.number, sys.argv[1])
        for step in trial.steps():
            trial.report(loss=x + 1 / step / (trial.number != 1))
            while step > 1 and trial.number == 2 and not pathlib.Path("go on").exists():
                pathlib.Path("waiting").touch()
                time.sleep(0.05)

    train.run(trials=6, store="store", repeats=False)
"""


@pytest.fixture
def serve():
    servers = []

    def serve(store):
        servers.append(server := ReportServer(store))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def search(tmp_path):
    with launch(tmp_path, SEARCH, HOSTILE) as process:
        try:
            wait_for((tmp_path / "waiting").exists)
            yield process
        finally:
            process.kill()


def test_a_follower_agrees_with_reading_afresh(tmp_path):
    with simulated(5, tmp_path) as study:
        follower = Follower(tmp_path)
        assert not follower.refresh()
        job = study.begin({"lr": 0.01, "width": 9, "unit": "b"})
        study.record(job, 9, {"error": 0.0, "latency_ms": 1})
        assert follower.refresh() and [each.step for each in follower.result.running] == [9]
        study.tell(job)
        assert follower.refresh() and follower.result.trials == tuner.load(tmp_path).trials
        assert follower.result.best.number == 5 and not follower.result.running


def test_the_server_only_reads_and_only_for_this_machine(tmp_path, serve):
    (tmp_path / "secret").write_text("not a log")
    with simulated(1, tmp_path / "s") as study:
        study.tell(study.ask(), error="broken", info={"log": "../secret"})
    server = serve(tmp_path / "s")

    def ask(method, path, **headers):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    assert server.server_address[0] == "127.0.0.1" and ask("GET", "/")[0] == 200
    assert [ask("GET", "/", Host=name)[0] for name in ("localhost:9", "example.test", "localhost.test")] == [
        200,
        403,
        403,
    ]
    assert (ask("POST", "/")[0], ask("GET", "/../secret")[0], ask("GET", "/trial/9")[0]) == (501, 404, 404)
    details = "".join(ask("GET", f"/trial/{number}")[1] for number in (0, 1))
    assert "broken" in details and "not a log" not in details


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_follows_a_search_in_a_browser(tmp_path, search, serve):
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as browsers:
        page, errors = browsers.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("pageerror", errors.append)
        page.goto(serve(tmp_path / "store").url)
        expect(page.locator("#summary")).to_contain_text("1 running")
        expect(page.locator(".legendtext", has_text="running")).to_have_count(1)
        page.click("#running button")
        expect(page.locator("dialog")).to_contain_text(f"words of 2 {HOSTILE}")
        page.keyboard.press("Escape")
        page.click("tr[data-trial='1']")
        expect(page.locator("dialog")).to_contain_text("ZeroDivisionError")
        (tmp_path / "go on").touch()
        expect(page.locator("tbody tr")).to_have_count(6)
        expect(page.locator("#running button")).to_have_count(0)
        assert not errors and page.title() != "ran"


def test_watch_ends_with_the_search(tmp_path, search):
    command = [sys.executable, "-m", "tuner", "watch", tmp_path / "store"]
    watcher = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    (tmp_path / "go on").touch()
    assert "6 trials (5 complete, 1 failed)" in output_of(watcher)


@pytest.mark.parametrize(("low", "high"), [(1e-4, 1), (8, 512), (3e-9, 2e7), (0.011, 0.019), (1, 25)])
def test_a_log_axis_has_a_few_ticks_within_it(low, high):
    ticks = log_scale(low, high)["tickvals"]
    assert 2 <= len(ticks) <= 6 and low <= min(ticks) and max(ticks) <= high
