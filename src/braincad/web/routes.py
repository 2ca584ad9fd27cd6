"""The HTTP API that the viewer's page calls."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Body, Depends, Path, Request, Response
from fastapi.responses import FileResponse

from braincad.errors import Finding, InputError, ScanError, by_severity
from braincad.io.labels import MAX_LABEL, label_colour
from braincad.segmentation.prompts import METHODS
from braincad.web import finding, structures
from braincad.web.names import short_name
from braincad.web.workspace import DroppedMask, OpenScan, Workspace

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


@dataclass(frozen=True)
class SaveRequest:
    """A mask as `Display.from_runs` takes it, and the patient that the user typed, if any."""

    runs: list[int]
    labels: list[int] | None = None
    patient: str = ""


@router.get("/session")
def describe_session(workspace: Current) -> Json:
    """List the model, the segmentation methods and the open scans, and say where work stopped."""
    return {
        **finding.introduce(workspace.model),
        "methods": METHODS,
        "colours": [label_colour(label) for label in range(MAX_LABEL + 1)],
        "place": workspace.place,
        **_scan_list(workspace, list(workspace.scans.values()), workspace.findings),
    }


@router.post("/models/{name}")
def use_ready_model(workspace: Current, name: str) -> Json:
    """Switch to a ready-trained model. The page can name no file."""
    workspace.use_ready_model(name)
    return finding.introduce(workspace.model)


@router.put("/place/{id}", status_code=204)
def remember_place(workspace: Current, id: str) -> None:
    """Note the scan that the page shows."""
    workspace.go_to(id)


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
def open_upload(workspace: Current, batch: str, shown: str | None = None) -> Json:
    """Open the scans of a complete batch. A lone mask is read for an open scan, such as `shown`."""
    opened = workspace.add_upload(batch, shown)
    if not isinstance(opened, DroppedMask):
        return _scan_list(workspace, *opened)
    outline = workspace.display(opened.scan.id).to_runs(opened.mask)
    return {"mask": {"name": workspace.readable(opened.name), "id": opened.scan.id, **outline}}


@router.delete("/uploads/{batch}", status_code=204)
async def discard_upload(workspace: Current, batch: str) -> None:
    """Remove a batch that could not be opened."""
    workspace.uploads.discard(batch)


@router.get("/scans/{id}")
def describe_scan(workspace: Current, id: str) -> Json:
    """Give a scan's geometry, contrasts and mask. An unreadable mask does not hide its scan."""
    scan, display = workspace.scan(id), workspace.display(id)
    outline: Json = {"runs": [], "labels": [], "problem": None}
    try:
        if mask := workspace.mask_of(scan):
            outline |= display.to_runs(mask.read(display.scan))
    except ScanError as error:
        outline["problem"] = workspace.readable(str(error))
    names = [workspace.readable(path.rpartition("/")[2]) for path in scan.entry.image.split("|")]
    if len(names) != len(display.scan.voxels):
        names = [f"Channel {name}" if name.isdigit() else name for name in display.scan.contrasts]
    return display.describe() | {"format": scan.entry.source.format, "contrasts": names} | outline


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
    """Give the model's prediction, and its outline if it draws one."""
    result = workspace.examination(id)
    assert workspace.model
    outline = workspace.display(id).to_runs(result.mask) if result.mask else None
    return finding.describe(workspace.model, result, workspace.row(id)) | {"outline": outline}


@router.get("/scans/{id}/map")
def read_evidence_map(workspace: Current, id: str) -> Response:
    """Send the model's evidence map, as a signed byte for each voxel."""
    content = workspace.display(id).encode_map(workspace.examination(id).map)
    return Response(content, media_type=_BINARY)


@router.get("/scans/{id}/structures")
def measure_structures(workspace: Current, id: str) -> Json:
    """Give the volumes of the brain's structures in millilitres, or say why they are withheld."""
    return structures.describe(workspace.anatomy(id), workspace.display(id))


@router.get("/scans/{id}/structures/labels")
def read_structure_labels(workspace: Current, id: str) -> Response:
    """Send the structure at each voxel, as a byte."""
    display = workspace.display(id)
    labels = structures.label_map(workspace.anatomy(id), display)
    return Response(display.encode_labels(labels), media_type=_BINARY)


@router.post("/scans/{id}/mask")
def save_mask(workspace: Current, id: str, drawn: SaveRequest) -> Json:
    """Save the page's mask, and return the scan's updated row with any warnings."""
    mask = workspace.display(id).from_runs(drawn.runs, drawn.labels)
    findings = workspace.save_mask(id, mask, drawn.patient.strip())
    return _scan_row(workspace, workspace.scan(id)) | {"notes": _notes(workspace, findings)}


@router.get("/scans/{id}/mask")
def download_mask(workspace: Current, id: str, seg: bool = False) -> Response:
    """Send the file of the scan's newest saved mask, or its DICOM SEG."""
    saved, masks = workspace.scan(id).saved, workspace.masks
    path = saved and (masks.seg(saved) if seg else masks.path / saved.mask)
    if not (path and path.is_file()):
        raise InputError("This scan has no saved mask. Save one first.")
    return FileResponse(path, filename=path.name, media_type=_BINARY)


def _scan_list(workspace: Workspace, scans: list[OpenScan], findings: Iterable[Finding]) -> Json:
    """Describe scans for the page's list, with the findings that loading them gave."""
    rows = [_scan_row(workspace, scan) for scan in scans]
    return {"scans": rows, "notes": _notes(workspace, findings)}


def _notes(workspace: Workspace, findings: Iterable[Finding]) -> list[Json]:
    return [
        {
            "warning": found.severity != "note",
            "text": workspace.readable(found.text),
            "items": list(map(workspace.readable, found.items)),
        }
        for found in by_severity(findings)
    ]


def _scan_row(workspace: Workspace, scan: OpenScan) -> Json:
    entry, saved, masks = scan.entry, scan.saved, workspace.masks
    texts = {
        "name": short_name(entry.image),
        "image": entry.image,
        "owner": (saved and saved.patient) or scan.owner,
        "label": entry.label,
        "problem": scan.problem,
        "left_out": scan.item.left_out,
        "saved": saved and str(masks.path / saved.mask),
    }
    unlisted = masks.lacks_row(entry.source)
    return {key: workspace.readable(text) if text else None for key, text in texts.items()} | {
        "id": scan.id,
        "masked": entry.mask is not None,
        "empty": bool(saved and saved.empty),
        "seg": bool(saved and masks.seg(saved)),
        "table": None if scan.temporary else masks.table.name,
        "unlisted": unlisted,
        # What the user typed for a dropped scan that does not tell its patient.
        "patient": (saved.patient if saved else "")
        if scan.temporary and not entry.patient
        else None,
    }
