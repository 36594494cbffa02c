"""A program's waits for a core add up until it is seen idle. Files stand in for what Linux says of its threads."""

import pytest

from snapfeed_conformance.realtime import starvation


@pytest.fixture
def set_threads(tmp_path, monkeypatch):
    folders = [tmp_path / "main", tmp_path / "reader"]
    monkeypatch.setattr(starvation, "_threads", lambda _: folders)
    monkeypatch.setattr(starvation, "SAMPLE_GAP", 0)

    def write(*threads):
        for folder, (state, waited) in zip(folders, threads, strict=True):
            folder.mkdir(exist_ok=True)
            (folder / "stat").write_text(f"71 (a (R) name) {state} 1 71")
            (folder / "schedstat").write_text(f"5 {waited} 9\n")

    return write


def test_waits_add_up_while_any_thread_works_and_start_again_once_none_does(set_threads):
    set_threads(("S", 1_000), ("S", 0))
    arrears = starvation.Arrears(group=71)
    moments = [
        (("R", 1_300), ("S", 0)),
        (("S", 1_700), ("R", 50)),
        (("S", 1_900), ("S", 50)),
        (("R", 1_920), ("S", 50)),
    ]
    delays = []
    for threads in moments:
        set_threads(*threads)
        delays.append(arrears.delay())
    assert delays == [300, 700, 900, 20]


def test_a_thread_that_has_ended_is_left_out(set_threads, tmp_path):
    set_threads(("R", 0), ("R", 0))
    arrears = starvation.Arrears(group=71)
    set_threads(("R", 40), ("R", 900))
    for file in (tmp_path / "reader").iterdir():
        file.unlink()
    assert arrears.delay() == 40
