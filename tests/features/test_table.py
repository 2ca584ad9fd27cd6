import gc

import numpy as np
import pytest

from braincad.features.table import FeatureTable, TableBuilder

SCANS = [
    np.full((count, 4), scan, np.float32) + np.arange(count, dtype=np.float32)[:, np.newaxis] / 10
    for scan, count in enumerate([1, 3, 2, 1, 5])
]


def built(scans=SCANS):
    builder = TableBuilder()
    for rows in scans:
        builder.add(rows)
    return builder.finish()


def test_a_subset_gives_only_its_own_rows_and_numbers_its_scans_anew():
    subset = built().take(np.array([4, 0, 2]))
    assert (len(subset), subset.shape) == (3, (8, 4))
    assert np.array_equal(subset.values(), np.concatenate([SCANS[4], SCANS[0], SCANS[2]]))
    assert subset.scans.tolist() == [0] * 5 + [1, 2, 2]
    assert subset.positions.tolist() == [0, 1, 2, 3, 4, 0, 0, 1]
    assert np.array_equal(subset.take(np.array([2])).values(), SCANS[2])
    assert np.array_equal(np.vstack([part.values() for part in subset.batches(2)]), subset.values())
    with pytest.raises(IndexError):
        subset.take(np.array([3]))


def test_changing_the_values_of_one_subset_changes_no_other():
    table = FeatureTable.of(np.ones((3, 2)))
    table.values()[:] = 0
    assert table.values().all()


def test_a_scans_score_is_the_mean_of_its_three_highest():
    table = built()
    scores = table.values()[:, [0, 0]]
    assert table.pool(scores)[:, 0] == pytest.approx([0, 1.1, 2.05, 3, 4.3])
    assert table.pool(scores[:, :1]).ravel() == pytest.approx([0, 1.1, 2.05, 3, 4.2])  # A number.


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("limit", [0, 20])
def test_a_table_on_disk_is_the_same_and_goes_with_its_last_subset(
    limit, dtype, tmp_path, monkeypatch
):
    scans = [(10 * rows).astype(dtype) for rows in SCANS]
    expected = built(scans)
    monkeypatch.setattr("braincad.features.table._MAX_BYTES_IN_MEMORY", limit)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    table = built(scans)
    assert [path.stat().st_size for path in tmp_path.glob("*/features")] == [
        expected.values().nbytes
    ]
    assert table.values().dtype == dtype
    assert np.array_equal(table.values(), expected.values())
    assert np.array_equal(table.scans, expected.scans)

    subset = table.take(np.array([4]))
    del table
    gc.collect()
    assert np.array_equal(subset.values(), scans[4])
    del subset
    gc.collect()
    assert not list(tmp_path.iterdir())
