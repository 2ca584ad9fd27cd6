"""Write files so that nothing is left half-written, and nobody else's file is replaced."""

import csv
import hashlib
import io
import json
import math
import os
import re
import secrets
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from braincad.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

Content = str | bytes

_MANIFEST = ".braincad.json"
REPORT = "report.html"
_SCRATCH_PREFIX = "braincad-scratch-"
_STAGING_NAME = re.compile(r"\.braincad-(?P<pid>[0-9]{1,9})-[0-9a-f]{16}\.part")
_MAX_STAGING_SECONDS = 24 * 3600  # After this long, a live process id is one that was reused.
_FORMULA_STARTS = tuple("=+-@\t\r")
_NUMBER_OR_SIGN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?|[+-]")


def write_file(path: Path, content: bytes, *, tidy: bool = True) -> None:
    """Replace `path` in one step, so that a reader sees either the old content or the new.

    With `tidy`, also remove the partial files that killed runs left in the same folder.
    """
    if tidy:
        remove_abandoned_staging(path.parent)
    staged = _staging_path(path.parent)
    try:
        staged.write_bytes(content)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn an OSError inside this block into an InputError that names `path` and a remedy."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Free some space or choose another place."
        ) from error


def check_writable(folder: Path) -> None:
    """Refuse a folder in which no file could be made, without making the folder."""
    with writing_to(folder):
        existing = next(each for each in (folder / "_").parents if each.exists())
        tempfile.TemporaryFile(dir=existing).close()


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Make a private temporary folder in `parent`, for large arrays that processes share.

    If the run is killed, joblib's resource tracker removes the folder.
    """
    from joblib.externals.loky.backend import resource_tracker

    with writing_to(parent):
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent)
    resource_tracker.register(folder, "folder")
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        resource_tracker.unregister(folder, "folder")


def remove_scratch(parent: Path) -> None:
    """Remove the scratch folders that remain when a resource tracker is killed with its run."""
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(folder, ignore_errors=True)


class _WrittenFile(NamedTuple):
    """One entry of an output folder's manifest."""

    name: str
    digest: str
    command: str


class OutputFolder:
    """A folder of results. A manifest in it records which files are braincad's own.

    A file counts as braincad's only while it is as braincad wrote it: once edited, it is the
    user's, and is neither replaced nor removed. The folder belongs to the command that wrote its
    report, and no other command may write a report there or replace one of its files.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def check(self, names: Collection[str], command: str = "") -> None:
        """Refuse if `command` cannot write these files. Commands ask before they start to work."""
        check_writable(self.path)
        with writing_to(self.path):
            own = self._own_files()
            self._refuse_other_results(command, names, own)
            self._refuse_foreign(names, own)

    def write(
        self,
        command: str,
        files: Mapping[str, Content] | Iterable[tuple[str, Content]],
        *,
        tidy: bool = True,
        keep: Collection[str] = (),
    ) -> None:
        """Write all of `files`, by relative name, or none of them.

        With `tidy`, also remove the other files that `command` wrote here before, except `keep`.
        """
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            remove_abandoned_staging(self.path)
            staging = _staging_path(self.path)
            staging.mkdir(mode=0o700)
            try:
                new = {}
                for name, content in files.items() if isinstance(files, Mapping) else files:
                    staged = staging / name
                    staged.parent.mkdir(parents=True, exist_ok=True)
                    staged.write_bytes(content.encode() if isinstance(content, str) else content)
                    new[name] = _WrittenFile(name, _digest(staged), command)
                with _uninterrupted():
                    self._commit(command, staging, new, set(keep) if tidy else None)
            finally:
                shutil.rmtree(staging, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for other runs to finish with the folder, if it exists and can be locked."""
        with ExitStack() as stack:
            with suppress(ImportError, OSError):  # Windows and some network drives cannot.
                import fcntl

                descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def may_replace(self, name: str, command: str) -> bool:
        """Tell whether the file `name` is absent, or still as `command` wrote it."""
        if not os.path.lexists(self.path / name):
            return True
        own = self._own_files().get(name)
        return own is not None and own.command == command

    def results(self) -> set[Path]:
        """List the results written here, whose masks, maps and tables are never taken for data."""
        commands = ("evaluate", "train", "predict", "segment", "measure")
        return {self.path / file.name for file in self._manifest() if file.command in commands}

    def _commit(
        self, command: str, staging: Path, new: dict[str, _WrittenFile], keep: set[str] | None
    ) -> None:
        """Move the staged files into place, and bring the manifest up to date.

        The command's other files are removed, but for those to `keep`. None keeps them all.
        """
        own = self._own_files()
        self._refuse_other_results(command, new, own)
        self._refuse_foreign(new, own)
        others = [file for file in own.values() if file.name not in new]
        earlier = [] if keep is None else [file for file in others if file.name not in keep]
        stale = {file for file in earlier if file.command == command}
        # With old and new both listed, a kill between two renames disowns nothing.
        self._save_manifest([*own.values(), *new.values()])
        for name in new:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.path / name)
        for file in stale:
            (self.path / file.name).unlink()
        self._save_manifest([*(file for file in others if file not in stale), *new.values()])

    def _own_files(self) -> dict[str, _WrittenFile]:
        """Find the files that are still as braincad wrote them, by name."""
        own = {}
        for file in self._manifest():
            path = self.path / file.name
            inside = path.resolve().is_relative_to(self.path.resolve())
            if inside and path.is_file() and _digest(path) == file.digest:
                own[file.name] = file
        return own

    def _manifest(self) -> list[_WrittenFile]:
        """Read the manifest. One that is missing or damaged lists no files."""
        with suppress(OSError, ValueError, TypeError):
            entries = json.loads((self.path / _MANIFEST).read_bytes())
            return [_WrittenFile(*map(str, entry)) for entry in entries]
        return []

    def _save_manifest(self, files: list[_WrittenFile]) -> None:
        write_file(self.path / _MANIFEST, json.dumps(files).encode(), tidy=False)

    def _refuse_other_results(
        self, command: str, names: Collection[str], own: Mapping[str, _WrittenFile]
    ) -> None:
        """Raise an InputError if writing `names` would replace another command's results."""
        # A command keeps the folder while any of its files is left, even if the report is not.
        owners = {file.command for file in self._manifest() if file.name == REPORT}
        owners &= {file.command for file in own.values()}
        if command in owners:  # Release 0.2.0 may have left other commands' files beside these.
            return
        others = {own[name].command for name in names if name in own} - {command}
        if others := (owners if REPORT in names else set()) or others:
            raise InputError(
                f"{self.path} holds results of `braincad {min(others)}`, which those of "
                f"`braincad {command}` would replace. Choose another --out, or delete them first."
            )

    def _refuse_foreign(self, names: Iterable[str], own: Mapping[str, _WrittenFile]) -> None:
        """Raise an InputError if a file of the user's stands where one of `names` would go."""
        foreign = set()
        for name in names:
            if name not in own and os.path.lexists(self.path / name):
                foreign.add(name)
            foreign.update(str(up) for up in Path(name).parents if (self.path / up).is_file())
        if foreign:
            raise InputError(
                f"{self.path} holds {listing(sorted(foreign))}, which braincad did not write or "
                "which was edited since. Move that away or choose another --out."
            )


def csv_text(table: "pd.DataFrame | Sequence[Mapping[str, object]]") -> str:
    """Format a table as CSV that spreadsheets open as written, taking no cell for a formula.

    Missing values are blank, Booleans are lower case, and floats have 8 significant digits.
    """
    rows: Iterable[Iterable[object]]
    if isinstance(table, Sequence):
        columns = list(dict.fromkeys(column for row in table for column in row))
        rows = ([row.get(column) for column in columns] for row in table)
    else:
        columns = list(table.columns)
        rows = table.astype(object).where(table.notna(), None).to_numpy()
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_cell, columns))
    writer.writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        is_formula = value.startswith(_FORMULA_STARTS) and not _NUMBER_OR_SIGN.fullmatch(value)
        return f"'{value}" if is_formula else value
    if hasattr(value, "item"):  # A NumPy scalar.
        value = value.item()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.8g}"
    return value


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _staging_path(folder: Path) -> Path:
    """Choose a hidden name for work in progress, which tells the process that it belongs to."""
    return folder / f".braincad-{os.getpid()}-{secrets.token_hex(8)}.part"


def remove_abandoned_staging(folder: Path) -> None:
    """Remove the staging files and folders of runs that were killed while they were saving."""
    with suppress(OSError):  # Another run may be removing them too.
        for path in filter(_is_abandoned, folder.glob(".braincad-*.part")):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()


def _is_abandoned(staging: Path) -> bool:
    """Tell whether the process that made a staging file or folder has ended."""
    import psutil

    name = _STAGING_NAME.fullmatch(staging.name)
    if name is None:
        return False
    age = time.time() - staging.stat().st_mtime
    return age > _MAX_STAGING_SECONDS or not psutil.pid_exists(int(name["pid"]))


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and termination until the block is done."""
    held: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()  # No other gets signals.
    signals = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = [signal.signal(number, lambda got, _: held.append(got)) for number in signals]
    try:
        yield
    finally:
        for number, handler in zip(signals, handlers, strict=True):
            signal.signal(number, handler)
        for got in held:
            signal.raise_signal(got)
