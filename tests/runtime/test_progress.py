from braincad.runtime.progress import show_progress, track
from braincad.runtime.workers import map_tasks


def test_a_task_shows_no_bar_inside_that_of_the_tasks(capsys):
    def work(count):
        return sum(track(range(count), "Inner", count))

    with show_progress():
        assert list(map_tasks(work, [3, 4], jobs=1, title="Outer")) == [3, 6]
        assert "Inner" not in capsys.readouterr().err
        work(3)
    assert "Inner" in capsys.readouterr().err
