import csv
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import SimpleITK
from dicom_files import PATIENT_NAME, write_series
from PIL import Image
from scan_files import figshare_mat, table
from viewer_scans import lesion_picture, noise_volume

from braincad import load_cohort
from braincad.web import server, uploads

VOXELS = np.arange(4 * 5 * 6, dtype=np.uint8).reshape(4, 5, 6)


def drop(client, files):
    """Upload {name: content}, or a folder. Returns the first refusal, or else the list."""
    if isinstance(files, Path):
        paths = filter(Path.is_file, files.rglob("*"))
        files = {path.relative_to(files.parent).as_posix(): path.read_bytes() for path in paths}
    batch = client.post("/api/uploads", json={"files": 0, "size": 0}).json()["batch"]
    for name, content in files.items():
        answer = client.put(f"/api/uploads/{batch}", params={"name": name}, content=content)
        if answer.is_error:
            return answer.json()
    return client.post(f"/api/uploads/{batch}").json()


def addresses(client):
    return [f"/api/scans/{scan['id']}" for scan in client.get("/api/session").json()["scans"]]


def voxels_of(client, scan):
    address = f"/api/scans/{scan['id']}"
    values = np.frombuffer(client.get(f"{address}/voxels/1").content, "<f4")
    return values.reshape(client.get(address).json()["shape"])


@pytest.fixture
def cohort_table(tmp_path):
    """Three scans of one name, of which the last has a mask."""
    for number in (1, 2, 3):
        truth = lesion_picture(tmp_path / f"data/p{number}/t1.png", number)
    Image.fromarray(truth).save(tmp_path / "data/truth.png")
    rows = ["p1/t1.png,glioma,01,", "p2/t1.png,=1+1,02,", "p3/t1.png,glioma,03,truth.png"]
    return table(tmp_path / "data/scans.csv", "image,label,patient,mask", *rows)


def test_a_dropped_study_offers_every_series_and_no_name(connect, tmp_path):
    write_series(tmp_path / "study", VOXELS, description="T1")
    write_series(tmp_path / "study", VOXELS * 2.0, description="FLAIR", number=2)
    client = connect()
    scans = {scan["name"]: scan for scan in drop(client, tmp_path / "study")["scans"]}
    assert scans.keys() == {"study: T1", "study: FLAIR"}
    np.testing.assert_array_equal(voxels_of(client, scans["study: FLAIR"]), VOXELS * 2.0)
    assert PATIENT_NAME not in client.get("/api/session").text
    assert len(drop(connect(reading={"series": "flair"}), tmp_path / "study")["scans"]) == 1


def test_a_dropped_study_gives_the_models_series_unless_another_is_named(connect, model, tmp_path):
    write_series(tmp_path / "study", VOXELS, description="T1")
    write_series(tmp_path / "study", VOXELS * 2.0, description="FLAIR", number=2)
    for series, expected in [(None, VOXELS * 2.0), ("t1", VOXELS)]:
        client = connect(model=replace(model, series="flair"), reading={"series": series})
        (scan,) = drop(client, tmp_path / "study")["scans"]
        np.testing.assert_array_equal(voxels_of(client, scan), expected)


@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".nrrd", ".nhdr", ".hdr", ".nii.gz"])
def test_volumes_in_one_file_or_two_are_dropped(connect, tmp_path, suffix):
    (tmp_path / "in").mkdir()
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOXELS), tmp_path / f"in/head{suffix}")
    client = connect()
    (scan,) = drop(client, tmp_path / "in")["scans"]
    np.testing.assert_array_equal(voxels_of(client, scan), VOXELS)


def test_a_dropped_mat_file_brings_its_label_and_mask(connect, tmp_path):
    path = figshare_mat(tmp_path / "1.mat", 2, "100")
    (scan,) = drop(connect(), {"1.mat": path.read_bytes()})["scans"]
    assert (scan["name"], scan["label"], scan["masked"]) == ("1.mat", "glioma", True)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"broken.nii.gz": b"\x1f\x8b not really"}, "broken.nii.gz cannot be read"),
        ({"empty.mha": b""}, "empty.mha cannot be read: the file is empty"),
        ({"notes.pdf": b"words"}, "notes.pdf is in no format"),
        ({"scans.txt": b"image\na.png"}, "A table cannot be dropped"),
        ({"a.txt": b"", "b.zip": b""}, "What was dropped holds no scans"),
        ({"scans.csv": b"image\nelsewhere.png"}, "A table cannot be dropped"),
        ({"../up.png": b""}, "The name '../up.png' leads out"),
        ({"x" * 300: b""}, "Cannot write to xxx"),
    ],
)
def test_what_cannot_be_used_is_explained_without_temporary_paths(connect, files, words):
    client = connect()
    assert drop(client, files)["error"].startswith(words)
    assert not addresses(client)


def test_a_header_cannot_lead_to_a_file_that_was_not_dropped(connect, tmp_path):
    (private := tmp_path / "private.raw").write_bytes(VOXELS.tobytes())
    meta = "ObjectType = Image\nNDims = 3\nDimSize = 6 5 4\nElementType = MET_UCHAR\n"
    nrrd = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 6 5 4\nencoding: raw\n"
    with h5py.File(tmp_path / "a.mat", "w") as file:
        file.create_dataset("cjdata/image", (10, 12), "u1", external=[(private, 0, VOXELS.size)])
    with h5py.File(tmp_path / "b.mat", "w") as file:
        file["cjdata/image"] = h5py.ExternalLink(tmp_path / "a.mat", "cjdata/image")
    headers = {
        "a.mhd": f"{meta}ElementDataFile = {private}\n".encode(),
        "a.mha": f"{meta}ElementDataFile = LIST 3D\n{private}\n".encode(),
        "a.nhdr": f"{nrrd}data file: ../../../../private.raw\n".encode(),
        "a.nrrd": f"{nrrd}{'# padding' * 10_000}\ndatafile: {private}\n\n".encode(),
        "a.mat": (tmp_path / "a.mat").read_bytes(),
        "b.mat": (tmp_path / "b.mat").read_bytes(),
    }
    for name, content in headers.items():
        assert drop(connect(), {name: content})["error"].startswith(f"{name} keeps its voxels")


def test_uploads_are_limited_whatever_the_page_announces(connect, monkeypatch):
    monkeypatch.setattr(uploads, "_MAX_BYTES", 1000)
    monkeypatch.setattr(uploads, "_MAX_FILES", 3)
    assert connect().post("/api/uploads", json={"files": 1, "size": 1001}).status_code == 400
    assert "--scans" in drop(connect(), {"a.png": bytes(600), "b.png": bytes(600)})["error"]
    assert "3 files" in drop(connect(), dict.fromkeys("abcd", b""))["error"]


def test_a_discarded_upload_gives_back_its_room(connect, monkeypatch):
    monkeypatch.setattr(uploads, "_MAX_BYTES", 1000)
    client = connect()
    for _ in range(2):
        batch = client.post("/api/uploads", json={"files": 1, "size": 900}).json()["batch"]
        assert client.put(f"/api/uploads/{batch}?name=a.png", content=bytes(900)).is_success
        client.delete(f"/api/uploads/{batch}")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "other.invalid:8642"}, 403),
        ({"Host": "127.0.0.1.other.invalid"}, 403),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_only_the_viewers_own_page_is_answered(connect, headers, status):
    answer = connect().get("/api/session", headers=headers)
    assert answer.status_code == status
    assert "default-src 'self'" in answer.headers["Content-Security-Policy"]


def test_nothing_is_served_but_the_page_and_the_scans(connect, monkeypatch):
    client = connect()
    for path in (
        "/%2e%2e/server.py",
        "/docs",
        "/openapi.json",
        "/api/scans/..%2fx",
        "/api/scans/0",
    ):
        assert client.get(path).status_code in (400, 404)
    monkeypatch.setattr(server, "_MAX_POST_BYTES", 10)
    assert client.post("/api/example", content=bytes(11)).status_code == 413


def test_bad_requests_are_sentences(connect, cohort_table):
    client = connect(cohort_table)
    scan = addresses(client)[0]
    for answer, words in [
        (client.post(f"{scan}/outline", json={"start": [0, 5, 500]}), "lies outside the scan"),
        (client.post(f"{scan}/outline", json={"start": "here"}), "did not understand"),
        (client.get(f"{scan}/voxels/2"), "no contrast 2"),
        (client.get(f"{scan}/finding"), "No model is loaded"),
        (client.get(f"{scan}/mask"), "no saved mask"),
    ]:
        assert words in answer.json()["error"]


def test_the_finding_is_that_of_predict(connect, model, simulated):
    path = simulated.entries[7].source.files[0]
    client = connect(path, model=model)
    found = client.get(f"{addresses(client)[0]}/finding").json()
    (row,) = model.predict(path, jobs=1).predictions.to_dict("records")
    assert dict(found["probabilities"]) == {name: row[f"p_{name}"] for name in model.classes}
    assert (found["predicted"], found["unfamiliar"]) == (row["predicted"], row["unfamiliar"])


def test_saved_masks_come_with_a_table_for_training(connect, cohort_table, tmp_path):
    client = connect(cohort_table)
    assert client.post(f"{addresses(client)[1]}/mask", json={"runs": [92, 3]}).is_success
    drawn, given = load_cohort(tmp_path / "out/outlined.csv").entries
    assert (drawn.label, drawn.patient) == ("=1+1", "02")
    assert drawn.mask.files == (tmp_path / "out/masks/p2_t1_mask.png",)
    voxels = drawn.mask.read(drawn.source.read()).voxels
    assert np.argwhere(voxels).tolist() == [[2, 1, 0], [3, 1, 0], [4, 1, 0]]
    assert given.mask.files == (tmp_path / "data/truth.png",)


def test_no_mask_is_overwritten_and_work_goes_on_another_day(connect, cohort_table, tmp_path):
    truth = (tmp_path / "data/truth.png").read_bytes()
    client = connect(cohort_table)
    first, _, third = addresses(client)
    client.post(f"{first}/mask", json={"runs": [0, 1]})
    client.post(f"{third}/mask", json={"runs": [0, 2]})
    listed = tmp_path / "out/outlined.csv"
    listed.write_text(listed.read_text().replace("glioma", "corrected"))

    client = connect(cohort_table)
    assert client.get(third).json()["runs"] == [0, 2]
    client.post(f"{third}/mask", json={"runs": [0, 3]})
    with listed.open() as file:
        rows = {(row["label"], row["mask"]) for row in csv.DictReader(file)}
    assert rows == {("corrected", f"masks/{name}.png") for name in ("p1_t1_mask", "p3_t1_mask_2")}
    assert np.count_nonzero(Image.open(tmp_path / "out/masks/p3_t1_mask.png")) == 2
    assert (tmp_path / "data/truth.png").read_bytes() == truth


def test_an_open_page_can_save_a_dropped_scan_after_a_restart(connect, tmp_path):
    for seed in (0, 1):
        lesion_picture(tmp_path / f"{seed}.png", seed)
    same, other = ({"head.png": (tmp_path / f"{seed}.png").read_bytes()} for seed in (0, 1))
    (scan,) = drop(connect(), same)["scans"]
    client, address = connect(), f"/api/scans/{scan['id']}/mask"
    drop(client, other)
    assert "Drop it again" in client.post(address, json={"runs": [0, 2]}).json()["error"]
    drop(client, same)
    saved = client.post(address, json={"runs": [0, 2]}).json()["saved"]
    assert np.count_nonzero(Image.open(saved)) == 2


def test_a_damaged_mask_does_not_hide_its_scan(connect, cohort_table, tmp_path):
    (tmp_path / "data/truth.png").write_bytes(b"junk")
    client = connect(cohort_table)
    scan = client.get(addresses(client)[2]).json()
    assert (scan["shape"], scan["runs"]) == ([1, 100, 90], [])
    assert "truth.png cannot be read" in scan["problem"]


def test_contrasts_that_cannot_be_joined_and_a_patients_picture_open_by_themselves(
    connect, tmp_path
):
    noise_volume(tmp_path / "in/sub-1_t1.nii")
    (tmp_path / "in/sub-1_flair.nii").write_bytes(b"junk")
    lesion_picture(tmp_path / "in/sub-1_slice.png")
    scans = drop(connect(), tmp_path / "in")["scans"]
    assert [(scan["name"], bool(scan["problem"] or scan["left_out"])) for scan in scans] == [
        ("in/sub-1_t1.nii", False),
        ("in/sub-1_flair.nii", True),
        ("in/sub-1_slice.png", False),
    ]


def test_a_model_opens_the_patients_who_lack_its_series_but_the_option_does_not(
    connect, model, tmp_path
):
    write_series(tmp_path / "in/a", VOXELS, description="T1")
    write_series(tmp_path / "in/a", VOXELS, description="FLAIR", number=2)
    write_series(tmp_path / "in/b", VOXELS, description="T1", patient="p2")
    scans = drop(connect(model=replace(model, series="flair")), tmp_path / "in")["scans"]
    assert [scan["name"] for scan in scans] == ["in/a: FLAIR", "in/b: T1"]
    answer = drop(connect(reading={"series": "flair"}), tmp_path / "in")
    assert [scan["name"] for scan in answer["scans"]] == ["in/a: FLAIR"]
    assert ["in/b"] in [note["items"] for note in answer["notes"]]


def test_series_of_one_description_are_told_apart(connect, tmp_path):
    for number in (3, 4):
        write_series(tmp_path / "study", VOXELS + number, number=number)
    scans = drop(connect(), tmp_path / "study")["scans"]
    assert {scan["name"] for scan in scans} == {"study: T1 (series 3)", "study: T1 (series 4)"}


def test_a_numbered_mask_stays_with_its_numbered_scan(connect, tmp_path):
    for seed, (scan, mask) in enumerate([("a", "a_mask"), ("a_2", "a_mask_2")]):
        truth = lesion_picture(tmp_path / f"in/{scan}.png", seed)
        truth[:], truth[0, : seed + 1] = False, True
        Image.fromarray(truth).save(tmp_path / f"in/{mask}.png")
    scans = drop(client := connect(), tmp_path / "in")["scans"]
    runs = {scan["name"]: client.get(f"/api/scans/{scan['id']}").json()["runs"] for scan in scans}
    assert runs == {"in/a.png": [0, 1], "in/a_2.png": [0, 2]}
