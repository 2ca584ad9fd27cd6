"""Write results so that nothing is left half-written, and nobody else's file is replaced."""

import csv
import hashlib
import io
import json
import os
import re
import secrets
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from braincad.errors import InputError, listing

Content = str | bytes

_MANIFEST = ".braincad.json"
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?|[+-]")  # or a lone sign


def write_file(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a reader sees the old content or the new."""
    partial = path.with_name(f".braincad-{secrets.token_hex(8)}.part")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write into advice."""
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


class OutputFolder:
    """A folder of results. A manifest in it records which files are braincad's own.

    A file counts as braincad's only while it is as braincad wrote it: once edited, it is the
    user's, and is neither replaced nor removed.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def check(self, names: Iterable[str]) -> None:
        """Refuse if these files cannot be written. Commands ask before they start their work."""
        check_writable(self.path)
        with writing_to(self.path):
            self._refuse_foreign(names, self._own_files())

    def write(
        self,
        command: str,
        files: Mapping[str, Content] | Iterable[tuple[str, Content]],
        *,
        tidy: bool = True,
    ) -> None:
        """Write `files`, by relative name. With `tidy`, remove what else `command` wrote before."""
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".braincad-", dir=self.path) as staging:
                new = {}
                for name, content in files.items() if isinstance(files, Mapping) else files:
                    staged = Path(staging, name)
                    staged.parent.mkdir(parents=True, exist_ok=True)
                    staged.write_bytes(content.encode() if isinstance(content, str) else content)
                    new[name] = _digest(staged)
                with _uninterrupted():
                    self._commit(command, Path(staging), new, tidy)

    def results(self) -> set[Path]:
        """The masks and maps that braincad drew here, which must never be taken for data."""
        drawn = ("evaluate", "predict", "segment")
        return {self.path / name for name, _, command in self._manifest() if command in drawn}

    def _commit(self, command: str, staging: Path, new: dict[str, str], tidy: bool) -> None:
        own = self._own_files()
        self._refuse_foreign(new, own)
        written = [[name, digest, command] for name, digest in new.items()]
        stale = {name for name in own if name not in new and own[name][2] == command and tidy}
        others = [entry for name, entry in own.items() if name not in new and name not in stale]
        # With old and new both listed, a kill between two renames disowns nothing.
        self._record([*own.values(), *written])
        for name in new:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.path / name)
        for name in stale:
            (self.path / name).unlink()
        self._record(others + written)

    def _record(self, entries: list[list[str]]) -> None:
        write_file(self.path / _MANIFEST, json.dumps(entries).encode())

    def _own_files(self) -> dict[str, list[str]]:
        """[name, digest, command] for each file that is still as braincad wrote it."""
        own = {}
        for name, digest, command in self._manifest():
            path = self.path / name
            inside = path.resolve().is_relative_to(self.path.resolve())
            if inside and path.is_file() and _digest(path) == digest:
                own[name] = [name, digest, command]
        return own

    def _manifest(self) -> list[tuple[str, str, str]]:
        with suppress(OSError, ValueError, TypeError):
            entries = json.loads((self.path / _MANIFEST).read_bytes())
            return [(str(name), str(digest), str(command)) for name, digest, command in entries]
        return []

    def _refuse_foreign(self, names: Iterable[str], own: Mapping[str, object]) -> None:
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


def csv_text(rows: Sequence[Mapping[str, object]]) -> str:
    """A table that spreadsheets open as written: no cell is taken for a formula."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.8g}" if value == value else ""
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")):
        return value if _NUMBER.fullmatch(value) else f"'{value}"
    return value


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and termination until the block is done."""
    held: list[int] = []
    main = threading.current_thread() is threading.main_thread()  # no other gets signals
    signals = (signal.SIGINT, signal.SIGTERM) if main else ()
    handlers = [signal.signal(number, lambda got, _: held.append(got)) for number in signals]
    try:
        yield
    finally:
        for number, handler in zip(signals, handlers, strict=True):
            signal.signal(number, handler)
        for got in held:
            signal.raise_signal(got)
