"""What the page can ask for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Body, Depends, Path, Request, Response
from fastapi.responses import FileResponse

from braincad.cohort.cohort import Finding
from braincad.errors import InputError, ScanError
from braincad.imaging.outlining.choices import METHODS
from braincad.web.workspace import Item, Workspace

router = APIRouter(prefix="/api")

Json = dict[str, Any]
_BYTES = "application/octet-stream"


async def _workspace(request: Request) -> Workspace:
    return request.app.state.workspace


Open = Annotated[Workspace, Depends(_workspace)]


@dataclass(frozen=True)
class Drawn:
    """A box that excludes `stop`, or without one a point: each is (slice, row, column)."""

    start: tuple[int, int, int]
    stop: tuple[int, int, int] | None = None
    method: str = "auto"
    contrast: int | None = None  # from 1


@dataclass(frozen=True)
class Announced:
    """What the page is about to upload."""

    files: int
    size: int


@router.get("/session")
def session(workspace: Open) -> Json:
    cohort, model = workspace.cohort, workspace.model
    return {
        "model": repr(model) if model else None,
        "methods": METHODS,
        **_listed(workspace, list(workspace.items.values()), cohort.findings if cohort else ()),
    }


@router.post("/example")
def example(workspace: Open) -> Json:
    return _listed(workspace, workspace.add_example(), ())


@router.post("/uploads")
async def begin_upload(workspace: Open, announced: Announced) -> Json:
    return {"batch": workspace.uploads.begin(**asdict(announced))}


@router.put("/uploads/{batch}", status_code=204)
async def upload(workspace: Open, batch: str, name: str, request: Request) -> None:
    await workspace.uploads.receive(batch, name, request.stream())


@router.post("/uploads/{batch}")
def open_upload(workspace: Open, batch: str) -> Json:
    return _listed(workspace, *workspace.add_upload(batch))


@router.delete("/uploads/{batch}", status_code=204)
async def discard_upload(workspace: Open, batch: str) -> None:
    workspace.uploads.discard(batch)


@router.get("/scans/{id}")
def scan(workspace: Open, id: str) -> Json:
    """A mask that cannot be read does not keep its scan from being shown."""
    item, display = workspace.item(id), workspace.display(id)
    runs, problem = [], None
    try:
        runs = display.runs(item.mask.read(display.scan)) if item.mask else []
    except ScanError as error:
        problem = workspace.readable(str(error))
    names = item.entry.image.split("|")
    count = len(display.scan.voxels)
    return display.describe() | {
        "format": item.entry.source.format,
        "contrasts": [
            workspace.readable(names[n].rpartition("/")[2])
            if len(names) == count
            else f"Channel {n + 1}"
            for n in range(count)
        ],
        "runs": runs,
        "problem": problem,
    }


@router.get("/scans/{id}/voxels/{contrast}")
def voxels(workspace: Open, id: str, contrast: int) -> Response:
    """A whole contrast as float32, so that the page changes slices without asking again."""
    stacks = workspace.display(id).stacks
    if not 1 <= contrast <= len(stacks):
        raise InputError(f"The scan has no contrast {contrast}. Reload the page.")
    values = np.ascontiguousarray(stacks[contrast - 1], "<f4")
    return Response(values.data.cast("B"), media_type=_BYTES)


@router.post("/scans/{id}/outline")
def outline(workspace: Open, id: str, drawn: Drawn) -> Json:
    return {"runs": workspace.display(id).outline(**asdict(drawn))}


@router.post("/scans/{id}/slices/{axis}/{level}/outline")
def outline_in_slice(
    workspace: Open, id: str, axis: Annotated[int, Path(ge=0, le=2)], level: int, drawn: Drawn
) -> Json:
    """What the page shows while the outline of a large lesion grows through its volume."""
    return {"runs": workspace.display(id).picture(axis, level).outline(**asdict(drawn))}


@router.get("/scans/{id}/finding")
def finding(workspace: Open, id: str) -> Json:
    found = workspace.examination(id)
    return {
        "probabilities": list(found.probabilities.items()),  # an object would reorder "0" and "1"
        "predicted": found.predicted,
        "unfamiliar": found.unfamiliar,
        "runs": workspace.display(id).runs(found.outline) if found.outline else None,
    }


@router.get("/scans/{id}/map")
def explanation(workspace: Open, id: str) -> Response:
    content = workspace.display(id).map_bytes(workspace.examination(id).map)
    return Response(content, media_type=_BYTES)


@router.post("/scans/{id}/mask")
def save(workspace: Open, id: str, runs: Annotated[list[int], Body(embed=True)]) -> Json:
    return _row(workspace, workspace.save(id, runs))


@router.get("/scans/{id}/mask")
def download(workspace: Open, id: str) -> Response:
    path = workspace.item(id).saved
    if not (path and path.is_file()):
        raise InputError("This scan has no saved mask. Save one first.")
    return FileResponse(path, filename=path.name, media_type=_BYTES)


def _listed(workspace: Workspace, items: Sequence[Item], findings: Sequence[Finding]) -> Json:
    return {
        "scans": [_row(workspace, item) for item in items],
        "notes": [workspace.readable(found.text) for found in findings if found.severity != "note"],
    }


def _row(workspace: Workspace, item: Item) -> Json:
    listed = item.saved and item.lasting
    return {
        "id": item.id,
        "name": workspace.readable(item.entry.image),
        "label": item.entry.label and workspace.readable(item.entry.label),
        "masked": item.entry.mask is not None,
        "saved": item.saved and workspace.readable(str(item.saved)),
        "table": workspace.masks.table.name if listed else None,
    }
