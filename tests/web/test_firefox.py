"""What differs between browsers, in Firefox: dropped folders, and the prompt on leaving."""

import numpy as np
from dicom_files import write_series
from viewer_scans import lesion_picture


def test_dropped_folders_open_with_all_their_files(firefox, served, tmp_path):
    slices = np.arange(1, 121).reshape(120, 1, 1) * np.pad(np.ones((12, 12)), 2)
    write_series(tmp_path / "study/visit/T1", slices)
    lesion_picture(tmp_path / "study/other/head.png")
    lesion_picture(tmp_path / "loose.png", seed=1)
    firefox.open(served())
    firefox.drop(tmp_path / "study")
    firefox.wait_for_text("#place", "Scan 1 of 2")
    firefox.wait_for_text("#scans", "study/other/head.png")
    firefox.run("() => document.querySelector('#next').click()")
    firefox.wait_for_text("#facts", "DICOM, 16 × 16 × 120")
    firefox.drop(tmp_path / "loose.png")
    firefox.wait_for_text(".large .title", "loose.png")


def test_leaving_with_unsaved_work_asks_first(firefox, served, tmp_path):
    lesion_picture(path := tmp_path / "head.png")
    firefox.open(served(path))
    firefox.wait_for_text("#facts", "PNG")
    firefox.press("d", " ", " ")
    firefox.wait_for_text("#saved", "Unsaved changes.")
    size = firefox.text("#size")
    assert firefox.reload_and_answer(leave=False) == "beforeunload"
    assert firefox.text("#size") == size

    firefox.run("() => document.querySelector('#save').click()")
    firefox.wait_for_text("#saved", "head_mask.png")
    firefox.open(served(path))  # A prompt would hold this up.
    firefox.wait_for_text("#size", size)
