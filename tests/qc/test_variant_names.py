import pytest

from braincad.qc.variant_names import pairs_by_name

OTHERS = [f"other/{number}.jpg" for number in range(80)]


@pytest.mark.parametrize(
    "names",
    [
        ["train/yes/Y1_jpg.rf.0a1b.jpg", "valid/yes/Y1_jpg.rf.9f8e.jpg", "yes/Y1.jpg"],
        ["a.png", "a_aug3.png", "aug_a.png", "a_flip_rot90.png", "augmented/a_zoom.png"],
        ["a.jpg", "a (1).jpg", "a - Copy.jpg", "a - Copy (2).jpg", "Copy of a.jpg"],
        ["aug_Y7_0_1234.jpg", "aug_Y7_0_88.jpg"],
    ],
)
def test_the_marks_of_a_variant_link_scans(names):
    assert pairs_by_name(names + OTHERS).T.tolist() == [[0, n] for n in range(1, len(names))]


@pytest.mark.parametrize(
    "names",
    [
        ["yes/1.jpg", "no/1.jpg", "no/2_aug.jpg", "yes/2.jpg"],
        ["train/yes/1.jpg", "test/yes/1.jpg"],
        ["image (1).jpg", "image (2).jpg", "image (3).jpg"],
        ["image.jpg", *(f"image ({number}).jpg" for number in range(900))],
        [f"glioma_aug_{number}.jpg" for number in range(60)],
        ["aug_1.jpg", "aug_2.jpg", "scan_1.png", "scan_2.png", "august_1.png"],
    ],
)
def test_unrelated_scans_are_not_linked(names):
    assert not pairs_by_name(names + OTHERS).size
