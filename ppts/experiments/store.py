"""A folder that keeps each finished run of one experiment."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ppts.experiments.run import Report, Task

SETTINGS_FILE = "settings.json"
OWN_CODE = "the code of ppts digest"


class SettingsChanged(ValueError):
    """A folder holds the runs of another experiment."""


def stored_settings(folder: Path) -> dict[str, Any]:
    """Return the settings of the experiment in a folder; none if it holds no finished run."""
    if not any(folder.glob("runs-*/*.npz")):
        return {}
    try:
        return dict(json.loads((folder / SETTINGS_FILE).read_text()))
    except (OSError, ValueError, TypeError) as error:
        raise SettingsChanged(
            f"{folder} holds runs, but its {SETTINGS_FILE} cannot be read. Use another folder"
        ) from error


class Store:
    """One file a run, each written whole or not at all."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        text = json.dumps(settings, indent=2)
        if stored := stored_settings(folder):
            _refuse_changes(folder, stored, json.loads(text))
        self.runs = _runs_folder(folder, text)
        self.runs.mkdir(parents=True, exist_ok=True)
        with _replacing(folder / SETTINGS_FILE) as file:
            file.write(text.encode())

    def save(self, report: Report) -> None:
        index = json.dumps({"keys": list(report.record), "warnings": report.warnings})
        with _replacing(_path(self.runs, report.task)) as file:
            np.savez(file, *report.record.values(), index=index, allow_pickle=False)

    def load(self, task: Task) -> Report | None:
        """Return a finished run, or None if it is still to be played."""
        return _load(self.runs, task)


def stored_reports(folder: Path, tasks: Iterable[Task]) -> Iterator[Report]:
    """Read the runs of the experiment that a folder holds, without writing to it."""
    runs = _runs_folder(folder, (folder / SETTINGS_FILE).read_text())
    return (_load(runs, task) or Report(task, error="it did not finish") for task in tasks)


def _runs_folder(folder: Path, settings: str) -> Path:
    # Named after the settings, so that two experiments started at once cannot mix either.
    return folder / f"runs-{hashlib.sha256(settings.encode()).hexdigest()[:12]}"


def _path(runs: Path, task: Task) -> Path:
    return runs / f"{task.policy}-{task.run}.npz"


def _load(runs: Path, task: Task) -> Report | None:
    if not _path(runs, task).exists():
        return None
    with np.load(_path(runs, task)) as file:
        index = json.loads(file["index"].item())
        record = {tuple(key): file[f"arr_{i}"] for i, key in enumerate(index["keys"])}
    return Report(task, record, [tuple(each) for each in index["warnings"]])


def _refuse_changes(folder: Path, stored: dict[str, Any], given: dict[str, Any]) -> None:
    # The other digests are made by that code, so they cannot be compared across it.
    if stored.get(OWN_CODE) != given.get(OWN_CODE):
        raise SettingsChanged(
            f"{folder} holds runs that another release of ppts played, which must not be mixed "
            "with this one's. Read them with ppts.experiments.load, or use another folder"
        )
    changes = [
        f"{name.removesuffix(' digest')} changed"
        if name.endswith(" digest")
        else f"{name} was {stored.get(name)!r} and is now {given.get(name)!r}"
        for name in given | stored
        if stored.get(name) != given.get(name)
    ]
    if changes:
        raise SettingsChanged(
            f"{folder} holds runs of another experiment: {'; '.join(changes)}. "
            "Restore the settings to resume it, or use another folder"
        )


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_suffix(f".{os.getpid()}.part")
    with draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
