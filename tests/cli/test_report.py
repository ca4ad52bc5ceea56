import os
import shutil
import subprocess

import numpy as np
import pytest
from bs4 import BeautifulSoup

import tuner
from tuner import report
from tuner.cli import main

HOSTILE = "</script><img src=x onerror=\"document.title='ran'\"><a href='http://127.0.0.1/'>x</a>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def simulated(trials, store=None, name="unit"):
    space = {
        "lr": tuner.Float(1e-4, 1, log=True),
        "width": tuner.Int(8, 512, log=True),
        name: tuner.Choice([name, "b"]),
    }
    study = tuner.Study(
        space,
        minimize="error",
        fidelity={"rows": tuner.Fidelity(1_000, 9_000), "epochs": tuner.Fidelity(1, 9, resumable=True)},
        constraints={"latency_ms": tuner.AtMost(2.0)},
        store=store,
    )
    rng = np.random.default_rng(0)
    for number, row in enumerate(study.problem.domain.sample(rng, trials)):
        params = study.problem.domain.decode(row)
        job = study.begin(params, fidelity={"rows": 1_000 if number % 3 == 1 else 9_000})
        final = 0.05 + 0.1 * (np.log10(params["lr"]) + 2) ** 2 + 0.3 / params["width"]
        for step in range(1, 4 if number % 3 else 10):
            study.record(job, step, {"error": final + 0.3 / step, "latency_ms": params["width"] / 100})
        error = f"{name} ran out of memory at {number} GiB\nTraceback" if number % 7 == 5 else None
        study.tell(job, cost=1.0, error=error, info={"worker": f"cpu/{number % 4}"})
    return study


def test_the_plots_show_what_the_result_says():
    result = simulated(60).result()
    traces = {trace.name: trace for trace in report.plot_progress(result).data}
    assert traces["best"].y[-2] == result.best.metrics["error"]
    front = next(trace for trace in report.plot_tradeoff(result).data if trace.name == "Pareto front")
    assert max(front.x) <= 2.0 and min(front.y) == result.best.metrics["error"]
    assert sum(sum(trace.x) for trace in report.plot_fidelities(result).data) == 60
    assert report.importances(result)["lr"] > 0.8 and report.importances(result, "latency_ms")["width"] > 0.95
    effect = report.plot_effects(result).data[0]
    assert 3e-3 < effect.x[np.argmin(effect.y)] < 3e-2


def test_a_study_with_no_results_has_a_page(tmp_path):
    report.write_html(simulated(0).result(), tmp_path / "page.html")
    assert "nothing has finished yet" in (tmp_path / "page.html").read_text()


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.parametrize("trials", [10, 10_000])
def test_the_page_draws_in_a_browser_and_text_stays_text(tmp_path, trials):
    page = tmp_path / "page.html"
    if trials == 10:
        live = simulated(trials, tmp_path / "store", HOSTILE)
        live.ask()
        assert main(["report", str(tmp_path / "store"), "-o", str(page)]) == 0
    else:
        report.write_html(simulated(trials, name=HOSTILE).result(), page)
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags = [*quiet.split(), "disable-sync", f"user-data-dir={tmp_path / 'profile'}", "dump-dom"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags), page.as_uri()]
    dom = BeautifulSoup(subprocess.run(command, capture_output=True, check=True, timeout=300).stdout, "html.parser")
    assert len(dom.select(".plot")) == len(dom.select(".plot .plot-container")) == 8
    assert len(dom.select("tbody tr")) == min(trials, 200) and dom.select("tbody tr")[0]["class"] == ["best"]
    assert dom.title.text != "ran" and not dom.select("body img, .main-svg a")
    assert HOSTILE in dom.select_one("thead").text and HOSTILE in dom.select_one("main").text
    assert len(dom.select("details")) == 1 and str(tmp_path) not in page.read_text()
