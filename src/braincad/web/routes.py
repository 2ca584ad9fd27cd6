"""The HTTP API that the viewer's page calls."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Body, Depends, Path, Request, Response
from fastapi.responses import FileResponse

from braincad.errors import Finding, InputError, ScanError
from braincad.segmentation.prompts import METHODS
from braincad.web.workspace import OpenScan, Workspace

router = APIRouter(prefix="/api")
_BINARY = "application/octet-stream"


async def _workspace(request: Request) -> Workspace:
    return request.app.state.workspace


Json = dict[str, Any]
Current = Annotated[Workspace, Depends(_workspace)]
Count = Annotated[int, Body()]


@dataclass(frozen=True)
class SegmentRequest:
    """A box that excludes `stop`, or without `stop` a point. Both are (slice, row, column)."""

    start: tuple[int, int, int]
    stop: tuple[int, int, int] | None = None
    method: str = "auto"
    contrast: int | None = None  # It counts from 1.


@router.get("/session")
def describe_session(workspace: Current) -> Json:
    """List the model, the segmentation methods and the open scans."""
    findings = workspace.cohort.findings if workspace.cohort else ()
    return {
        "model": repr(workspace.model) if workspace.model else None,
        "methods": METHODS,
        **_scan_list(workspace, list(workspace.scans.values()), findings),
    }


@router.post("/example")
def open_example(workspace: Current) -> Json:
    """Open the simulated example scans."""
    return _scan_list(workspace, workspace.add_example(), ())


@router.post("/uploads")
async def begin_upload(workspace: Current, files: Count, size: Count) -> Json:
    """Start a batch of uploads, given its number of files and its size in bytes."""
    return {"batch": workspace.uploads.begin(files, size)}


@router.put("/uploads/{batch}", status_code=204)
async def upload_file(workspace: Current, batch: str, name: str, request: Request) -> None:
    """Add the request's body to a batch as the file `name`."""
    await workspace.uploads.receive(batch, name, request.stream())


@router.post("/uploads/{batch}")
def open_upload(workspace: Current, batch: str) -> Json:
    """Open the scans of a complete batch."""
    return _scan_list(workspace, *workspace.add_upload(batch))


@router.delete("/uploads/{batch}", status_code=204)
async def discard_upload(workspace: Current, batch: str) -> None:
    """Remove a batch that could not be opened."""
    workspace.uploads.discard(batch)


@router.get("/scans/{id}")
def describe_scan(workspace: Current, id: str) -> Json:
    """Give a scan's geometry, contrasts and mask. An unreadable mask does not hide its scan."""
    scan, display = workspace.scan(id), workspace.display(id)
    runs, problem = [], None
    try:
        runs = display.to_runs(scan.mask.read(display.scan)) if scan.mask else []
    except ScanError as error:
        problem = workspace.readable(str(error))
    names = [workspace.readable(path.rpartition("/")[2]) for path in scan.entry.image.split("|")]
    if len(names) != len(display.scan.voxels):
        names = [f"Channel {index + 1}" for index in range(len(display.scan.voxels))]
    details = {"format": scan.entry.source.format, "contrasts": names}
    return display.describe() | details | {"runs": runs, "problem": problem}


@router.get("/scans/{id}/voxels/{contrast}")
def read_voxels(workspace: Current, id: str, contrast: int) -> Response:
    """Send a whole contrast as float32, so that the page changes slices without asking again."""
    stacks = workspace.display(id).stacks
    if not 1 <= contrast <= len(stacks):
        raise InputError(f"The scan has no contrast {contrast}. Reload the page.")
    values = np.ascontiguousarray(stacks[contrast - 1], "<f4")
    return Response(values.data.cast("B"), media_type=_BINARY)


@router.post("/scans/{id}/outline")
def segment_scan(workspace: Current, id: str, prompt: SegmentRequest) -> Json:
    """Segment the lesion at a box or point."""
    return {"runs": workspace.display(id).segment(**asdict(prompt))}


@router.post("/scans/{id}/slices/{axis}/{level}/outline")
def segment_slice(
    workspace: Current,
    id: str,
    axis: Annotated[int, Path(ge=0, le=2)],
    level: int,
    prompt: SegmentRequest,
) -> Json:
    """Segment one slice, which the page shows while the whole volume is being segmented."""
    return {"runs": workspace.display(id).slice(axis, level).segment(**asdict(prompt))}


@router.get("/scans/{id}/finding")
def predict(workspace: Current, id: str) -> Json:
    """Give the model's prediction. Probabilities are pairs, as JavaScript sorts numeric keys."""
    result = workspace.examination(id)
    return {
        "probabilities": list(result.probabilities.items()),
        "predicted": result.predicted,
        "unfamiliar": result.unfamiliar,
        "runs": workspace.display(id).to_runs(result.mask) if result.mask else None,
    }


@router.get("/scans/{id}/map")
def read_evidence_map(workspace: Current, id: str) -> Response:
    """Send the model's evidence map, as a signed byte for each voxel."""
    content = workspace.display(id).encode_map(workspace.examination(id).map)
    return Response(content, media_type=_BINARY)


@router.post("/scans/{id}/mask")
def save_mask(workspace: Current, id: str, runs: Annotated[list[int], Body(embed=True)]) -> Json:
    """Save the page's mask, and return the scan's updated row."""
    return _scan_row(workspace, workspace.save_mask(id, runs))


@router.get("/scans/{id}/mask")
def download_mask(workspace: Current, id: str) -> Response:
    """Send the file of the scan's newest saved mask."""
    path = workspace.scan(id).saved
    if not (path and path.is_file()):
        raise InputError("This scan has no saved mask. Save one first.")
    return FileResponse(path, filename=path.name, media_type=_BINARY)


def _scan_list(workspace: Workspace, scans: list[OpenScan], findings: Iterable[Finding]) -> Json:
    """Describe scans for the page's list, with the warnings that loading them gave."""
    return {
        "scans": [_scan_row(workspace, scan) for scan in scans],
        "notes": [workspace.readable(found.text) for found in findings if found.severity != "note"],
    }


def _scan_row(workspace: Workspace, scan: OpenScan) -> Json:
    return {
        "id": scan.id,
        "name": workspace.readable(scan.entry.image),
        "label": scan.entry.label and workspace.readable(scan.entry.label),
        "masked": scan.entry.mask is not None,
        "saved": scan.saved and workspace.readable(str(scan.saved)),
        "table": workspace.masks.table.name if scan.saved and not scan.temporary else None,
    }
