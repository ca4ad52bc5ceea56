"""The report of a running search, served to this machine alone. It changes nothing in the store."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tuner.errors import StoreError
from tuner.report import page
from tuner.runner.workers.logs import read_end
from tuner.study import load
from tuner.study.follower import Follower

LOG_BYTES = 2**18  # of a log's end
REST, REST_FOR_MODELS = 2, 20  # times as long as making them took passes before a page, or its models, are made again


class ReportServer(ThreadingHTTPServer):
    """Port 0 takes any free one."""

    def __init__(self, store: str | os.PathLike[str], port: int = 0) -> None:
        self._follower, self._lock = Follower(store), threading.Lock()
        self._version, self._page, self._due = time.time_ns(), "", 0.0
        self._modelled, self._is_drawn = list[page.Section](), False
        self._models_are_old = threading.Event()
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self._models_are_old.set()
        threading.Thread(target=self._fit_models, args=(store,), daemon=True).start()

    def latest(self) -> tuple[str, str]:
        """A version, and the page without Plotly's script."""
        with self._lock:
            if (began := time.monotonic()) >= self._due:
                if changed := self._follower.refresh():
                    self._models_are_old.set()
                if changed or not self._is_drawn:
                    self._version, self._is_drawn = self._version + 1, True
                    self._page = page.render(self._follower.result, self._modelled, version=str(self._version))
                self._due = began + REST * (time.monotonic() - began)
            return str(self._version), self._page

    def _fit_models(self, store: str | os.PathLike[str]) -> None:
        """They take seconds, so they have a thread and a copy of the store to themselves."""
        while self._models_are_old.wait():
            self._models_are_old.clear()
            began = time.monotonic()
            with contextlib.suppress(StoreError):  # the page will say so
                sections = list(page.modelled_sections(load(store)))
                with self._lock:
                    self._modelled, self._is_drawn = sections, False
            time.sleep(REST_FOR_MODELS * (time.monotonic() - began))

    def details(self, number: int) -> str | None:
        """A trial's traceback, and the end of its output."""
        with self._lock:
            result = self._follower.result
            if not (result.store and number < len(result.history.settings)):
                return None
            trial = result.history.settings[number]
            jobs = [*trial.outdated, *(job for each in trial.measurements.values() for job in each), *trial.trainings]
        names = dict.fromkeys([*(str(job.info.get("log")) for job in jobs), f"logs/trial-{number}.log"])
        # A store from elsewhere could name any file, or link to one.
        paths = [(result.store / name).resolve() for name in names]
        logs = [read_end(path, LOG_BYTES) for path in paths if path.parent == result.store / "logs"]
        parts = [f"Trial {number}", *(job.error for job in jobs if job.error)]
        return "\n\n".join([*parts, b"".join(logs).decode(errors="replace") or "It has printed nothing."])


class _Handler(BaseHTTPRequestHandler):
    server: ReportServer

    def do_GET(self) -> None:
        # Any other name is a web page that has pointed its own at this machine. A tunnel may change the port.
        if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN, "Use 127.0.0.1 or localhost")
        try:
            found = self._content()
        except StoreError as error:
            return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain=str(error))
        if found is None:
            return self.send_error(HTTPStatus.NOT_FOUND)
        body = found[1].encode(errors="backslashreplace")
        self.send_response(HTTPStatus.OK)
        headers = {"Content-Type": f"text/{found[0]}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (headers | {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _content(self) -> tuple[str, str] | None:
        path, _, known = self.path.partition("?")
        if path == "/":
            version, text = self.server.latest()
            return "html", "" if known == version else text
        if path == "/plotly.js":
            return "javascript", page.get_plotlyjs()
        if (trial := re.fullmatch(r"/trial/(\d{1,9})", path)) and (details := self.server.details(int(trial[1]))):
            return "plain", details
        return None

    def log_message(self, *_: Any) -> None:
        pass
