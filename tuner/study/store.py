"""A study's folder and its SQLite database: one writer, a transaction a result, JSON values and no pickles."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.errors import StoreError
from tuner.history import Evaluation
from tuner.space import Params

FORMAT_VERSION = 2  # 1 lacks `version` in its records, which then reads as 0
APPLICATION_ID = 0x50547572  # marks the file as ours
DATABASE = "study.sqlite"
LOCK = "lock"
MANAGED = ("checkpoints", "logs", "model", "scratch")  # folders in which searches replace and delete things
BUSY_SECONDS = 60.0  # how long to wait for the other side's lock; ours are held for a moment only
# A write-ahead log needs memory shared by all users of the file, so it is used only on disks known to be local.
LOCAL_FILE_SYSTEMS = {"apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
SCHEMA = f"""
BEGIN;
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE settings (id INTEGER PRIMARY KEY, params TEXT NOT NULL);
CREATE TABLE evaluations (number INTEGER PRIMARY KEY, finish_order INTEGER, record TEXT NOT NULL);
CREATE TABLE reports (number INTEGER, step INTEGER, metrics TEXT NOT NULL, PRIMARY KEY (number, step)) WITHOUT ROWID;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
RECORD = (
    "setting",
    "task",
    "target",
    "start",
    "levels",
    "metrics",
    "cost",
    "error",
    "began",
    "ended",
    "info",
    "version",
)

_to_json = json.JSONEncoder(default=vars).encode  # a method's state holds dataclasses
_open_here: weakref.WeakValueDictionary[tuple[Path, int], Store] = weakref.WeakValueDictionary()


@dataclass
class Contents:
    notes: dict[str, Any] = field(default_factory=dict)
    settings: list[Params] = field(default_factory=list)
    finished: list[Evaluation] = field(default_factory=list)  # in the order that they finished
    unfinished: list[Evaluation] = field(default_factory=list)


def read(folder: str | os.PathLike[str], settings: int = 0, finished: int = 0) -> Contents:
    """A snapshot, safe to take while a search is writing. It leaves out that many first trials and finished jobs."""
    path = Path(folder).expanduser().resolve() / DATABASE
    if not path.is_file():
        raise StoreError(f"{folder} is not a store: it has no {DATABASE}")
    # Not opened read-only, since after a crash the first reader has to roll the last write back.
    with _explained(path), closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as database:
        return _contents(database, settings, finished) if _is_ours(database, path) else Contents()


class Store:
    """The writing side. It holds a lock that the system releases when the process ends, however it ends."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self._path = self.folder / DATABASE
        # Running a notebook cell again makes the new study before the old one is let go.
        if earlier := _open_here.get((self.folder, threading.get_ident())):
            earlier.close()
        with _explained(self._path):
            theirs = [f"{name}/" for name in MANAGED if (self.folder / name).exists()]
            theirs += [LOCK] if (self.folder / LOCK).exists() and (self.folder / LOCK).stat().st_size else []
            if theirs and not self._path.exists():
                raise StoreError(
                    f"{self.folder} is no store, and a search would overwrite its {theirs[0]}; use a new folder"
                )
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = _locked(self.folder)
            self._database = sqlite3.connect(self._path, timeout=BUSY_SECONDS, check_same_thread=False)
            self._release = weakref.finalize(self, _release, self._database, lock)
            try:
                if not _is_ours(self._database, self._path):
                    self._database.executescript(SCHEMA)
                self.contents = _contents(self._database)
                self._logged = _is_local(self.folder)
                self._database.execute(f"PRAGMA journal_mode = {'WAL' if self._logged else 'DELETE'}")
                self._release.detach()
                self._release = weakref.finalize(self, _release, self._database, lock, fold_log=True)
            except BaseException:
                self._release()
                raise
        self._synchronous = ""
        self._noted = {key: json.dumps(value) for key, value in self.contents.notes.items()}
        _open_here[self.folder, threading.get_ident()] = self

    def write(
        self,
        notes: Mapping[str, Any] | None = None,
        setting: tuple[int, Params] | None = None,
        evaluation: Evaluation | None = None,
        finish_order: int | None = None,
    ) -> None:
        """One transaction. A finished evaluation is on the disk when this returns."""
        if not self._release.alive:
            raise StoreError(f"this study's store, {self.folder}, was closed or opened by a newer study")
        changed = {key: text for key, v in (notes or {}).items() if (text := _to_json(v)) != self._noted.get(key)}
        with _explained(self._path), self._database as database:
            # Only a power cut can lose an unflushed write, and only results are worth the wait.
            if self._logged and (mode := "NORMAL" if finish_order is None else "FULL") != self._synchronous:
                database.execute(f"PRAGMA synchronous = {mode}")
                self._synchronous = mode
            if changed:
                database.executemany("REPLACE INTO notes VALUES (?, ?)", changed.items())
            if setting:
                database.execute("INSERT INTO settings VALUES (?, ?)", (setting[0], json.dumps(setting[1])))
            if evaluation:
                record = json.dumps({name: getattr(evaluation, name) for name in RECORD})
                database.execute("REPLACE INTO evaluations VALUES (?, ?, ?)", (evaluation.number, finish_order, record))
                self._write_curve(evaluation, whole=finish_order is not None)
        self._noted |= changed

    def upgrade(self) -> None:
        """Mark an older store as ours to write, so that an older release, which would misread it, refuses it."""
        with _explained(self._path):
            if self._database.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION:
                self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _write_curve(self, evaluation: Evaluation, whole: bool) -> None:
        if not evaluation.curve:
            return
        database, number = self._database, evaluation.number
        if whole:  # a rerun may have replaced steps that were written before
            database.execute("DELETE FROM reports WHERE number = ?", (number,))
        (last,) = database.execute("SELECT coalesce(max(step), -1) FROM reports WHERE number = ?", (number,)).fetchone()
        fresh = ((number, step, json.dumps(metrics)) for step, metrics in evaluation.curve if step > last)
        database.executemany("INSERT INTO reports VALUES (?, ?, ?)", fresh)

    def close(self) -> None:
        self._release()


def is_in_use(folder: Path | None) -> bool:
    if folder is None or not (folder / LOCK).exists():
        return False
    try:
        _locked(folder, wait=0).release()
    except StoreError:
        return True
    except OSError:  # it may not be written to
        pass
    return False


def _locked(folder: Path, wait: float = 0.2) -> Any:
    """The wait outlasts a reader's `is_in_use`."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK, thread_local=False)
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        raise StoreError(f"{folder} is in use by another search; wait for it, or use another store") from None
    return lock


def set_aside(folder: Path, target: Path, companions: Iterable[str]) -> None:
    """Move a closed store's database, and the named entries beside it, into `target`."""
    with _explained(folder / DATABASE), ExitStack() as stack:
        stack.callback(_locked(folder).release)
        for name in [*companions, *(DATABASE + ending for ending in ("", "-wal", "-shm", "-journal"))]:
            if (folder / name).exists():
                (folder / name).rename(target / name)


def _release(database: sqlite3.Connection, lock: Any, fold_log: bool = False) -> None:
    if fold_log:  # leaves one file, which can be copied anywhere and read without write access
        with suppress(sqlite3.Error):
            database.execute("PRAGMA busy_timeout = 0")
            database.execute("PRAGMA journal_mode = DELETE")
    database.close()
    lock.release()


def _is_ours(database: sqlite3.Connection, path: Path) -> bool:
    """False for an empty database. Raises for one that is foreign or newer."""
    database.execute("PRAGMA trusted_schema = OFF")
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    application, version, tables = database.execute(query).fetchone()
    if application != APPLICATION_ID and (application or tables):
        raise StoreError(f"{path} is another program's database; it was left as it is")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, newer than {FORMAT_VERSION}; upgrade posterior-tuner to open it"
        )
    return bool(tables)


def _contents(database: sqlite3.Connection, known: int = 0, finished: int = 0) -> Contents:
    # Rows are fetched in one transaction and parsed after it, to hold the lock as briefly as possible.
    database.execute("BEGIN")
    notes = database.execute("SELECT key, value FROM notes").fetchall()
    settings = database.execute("SELECT params FROM settings WHERE id >= ? ORDER BY id", (known,)).fetchall()
    new = "FROM evaluations WHERE coalesce(finish_order, :finished) >= :finished"
    queries = f"SELECT * {new}", f"SELECT * FROM reports WHERE number IN (SELECT number {new}) ORDER BY number, step"
    evaluations, reports = (database.execute(query, {"finished": finished}).fetchall() for query in queries)
    database.rollback()

    curves = defaultdict(list)
    for number, step, metrics in reports:
        curves[number].append((step, json.loads(metrics)))
    contents = Contents({key: json.loads(value) for key, value in notes}, [json.loads(text) for (text,) in settings])
    for number, order, record in sorted(evaluations, key=lambda row: (row[1] or 0, row[0])):
        evaluation = Evaluation(number, curve=curves.pop(number, []), **json.loads(record))
        (contents.unfinished if order is None else contents.finished).append(evaluation)
    return contents


def _is_local(folder: Path) -> bool:
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return mount is not None and (mount.fstype in LOCAL_FILE_SYSTEMS or "fixed" in mount.opts.split(","))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, json.JSONDecodeError) as error:
        code = getattr(error, "sqlite_errorname", "")
        advice = ". The disk may be full; stored results are safe, so free some space and run again to resume"
        raise StoreError(f"{path}: {error}{advice if 'FULL' in code or 'IOERR' in code else ''}") from error
