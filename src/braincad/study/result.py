"""What every command's result can do: show itself in a notebook, and save itself."""

import html
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from braincad.results.predictions import Row
from braincad.runtime.output import Content, OutputFolder

if TYPE_CHECKING:
    import pandas as pd


class Result(ABC):
    command: ClassVar[str]
    outputs: ClassVar[tuple[str, ...]]
    tidy: ClassVar[bool] = True  # whether what an earlier run wrote, and this one does not, goes

    @classmethod
    def check_folder(cls, folder: Path) -> None:
        """Refuse a folder that `save` would refuse, before any work is spent."""
        OutputFolder(folder).check(cls.outputs)

    @abstractmethod
    def report(self) -> str:
        """The report: one HTML page that opens offline."""

    @abstractmethod
    def files(self, folder: Path) -> Iterable[tuple[str, Content]]:
        """The name and content of each file, besides the report, for saving in `folder`."""

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write every output into `folder`, and return the path of the report."""

        def everything() -> Iterable[tuple[str, Content]]:
            yield from self.files(Path(folder))
            yield "report.html", self.report()

        OutputFolder(folder).write(self.command, everything(), tidy=self.tidy)
        return Path(folder, "report.html")

    def _repr_html_(self) -> str:
        page = html.escape(self.report())
        return f'<iframe srcdoc="{page}" style="width:100%;height:44rem;border:0"></iframe>'


def data_frame(rows: list[Row]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)
