from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pytest
from simulated_volumes import pose, whole_head, with_shoulders

from braincad.preprocessing import template_search
from braincad.preprocessing.field_of_view import may_be_cut
from braincad.preprocessing.preprocessor import PreprocessedScan, stack_to_voxels
from braincad.preprocessing.registration import Registration, RegistrationStatus
from braincad.preprocessing.template_search import separation


@pytest.fixture(scope="module")
def head():
    return whole_head(pose((10, -4, 6), (4, -6, 0), 0.92))[0]


def to_world(view, affine):
    return affine @ stack_to_voxels(view.scan) @ view.registration.affine


def test_neck_and_shoulders_change_neither_the_registration_nor_the_slices(head):
    body, alone = with_shoulders(head), PreprocessedScan(head)
    # Far from the origin, as in a scanner, the header gives the search no start.
    view = PreprocessedScan(replace(body, affine=np.diag([3.0, 3, 3, 1])))
    assert view.registration.neck_slices
    assert view.registration.coverage > 0.99
    assert separation(to_world(alone, head.affine), to_world(view, body.affine)) < 1
    assert np.abs(view.slices(32) - alone.slices(32)).mean() < 0.005


def test_a_weak_match_that_the_head_alone_does_not_confirm_is_refused(head, monkeypatch):
    wrong = Registration(
        RegistrationStatus.ALIGNED, np.diag([0.3, 0.3, 0.3, 1]), match=0.1, coverage=1.0
    )
    answers = chain([wrong], repeat(Registration(RegistrationStatus.NO_MATCH, np.eye(4))))
    monkeypatch.setattr(template_search, "_register", lambda *_: next(answers))
    assert PreprocessedScan(with_shoulders(head)).registration.failed


def test_a_head_that_matches_at_once_is_searched_once(head, monkeypatch):
    monkeypatch.delattr(template_search, "_retry")
    assert PreprocessedScan(head).registration.status is RegistrationStatus.ALIGNED


def test_the_lower_part_of_a_head_is_registered(head):
    view = PreprocessedScan(replace(head, voxels=head.voxels[..., :32]))
    whole = PreprocessedScan(head)
    assert separation(to_world(whole, head.affine), to_world(view, head.affine)) < 4
    assert view.registration.coverage < 0.4


def test_whole_heads_are_not_taken_for_cut_ones(head):
    stripped = whole_head(pose(scale=0.92), scalp=False)[0]
    assert not any(map(may_be_cut, [head, with_shoulders(head), stripped]))


@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize("kept", [range(42), range(32, 72), range(30, 45)], ids=str)
def test_a_cut_shows_whether_or_not_it_is_padded(head, axis, kept):
    padded = np.zeros_like(head.voxels)
    padded.swapaxes(0, axis)[kept] = head.voxels.swapaxes(0, axis)[kept]
    assert may_be_cut(replace(head, voxels=head.voxels.take(kept, axis)))
    assert may_be_cut(replace(head, voxels=padded))


def test_an_oblique_slab_in_a_larger_grid_shows(head):
    _, rows, levels = np.indices(head.shape)
    assert may_be_cut(replace(head, voxels=head.voxels * (abs(levels - rows / 2 - 16) < 9)))


def test_a_stripped_brain_that_is_cut_obliquely_shows(monkeypatch):
    stripped = whole_head(pose(scale=0.92), scalp=False)[0]
    columns, rows, levels = np.indices(stripped.shape)
    front = rows + (columns + levels) / 4 > np.median(rows + (columns + levels) / 4)
    cut = replace(stripped, voxels=stripped.voxels * front)
    failed = Registration(RegistrationStatus.NO_MATCH, np.eye(4))
    monkeypatch.setattr(template_search, "_register", lambda *_: failed)
    assert may_be_cut(cut)
    assert PreprocessedScan(cut).registration.coverage < 0.8
