import shutil

import numpy as np
from scan_files import picture

from braincad.features.extraction import extract_table
from braincad.features.extractor import Extractor
from braincad.io.source import ScanSource
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.stages import Parameter


def test_features_are_cached_by_content_settings_and_version(tmp_path):
    calls = []

    def brightest(scan, gain):
        calls.append(gain)
        return np.array([[gain * scan.scan.voxels.max()]])

    def run(path, gain=1, version=1):
        extractor = Extractor(
            name="brightest",
            summary="",
            parameters={"gain": Parameter("", (gain,))},
            function=brightest,
            version=version,
        )
        table = extract_table([(ScanSource((path,)), None)], Preprocessor(), extractor, jobs=1)
        return table.values().item()

    first = picture(tmp_path / "a.png", np.eye(8, dtype=np.uint8) * 7)
    shutil.copy(first, tmp_path / "b.png")
    assert (run(first), run(tmp_path / "b.png"), len(calls)) == (7, 7, 1)
    assert (run(first, gain=2), run(first, version=2), len(calls)) == (14, 7, 3)
    assert run(picture(first, np.eye(8, dtype=np.uint8) * 9)) == 9
    assert (run(first, version=None), run(first, version=None), len(calls)) == (9, 9, 6)
