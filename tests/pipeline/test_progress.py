import re
import sys
import time

from overopt.pipeline import progress


def test_a_silence_is_broken_by_what_is_under_way(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LONGEST_SILENCE", 0)
    seen = ""
    for letter in progress.track("ab", "ppo"):
        with progress.doing("a slow judge"):
            for _ in range(600 * (letter == "b")):
                if "judge" in (seen := seen + capsys.readouterr().err):
                    break
                time.sleep(0.05)
    assert re.search(r"ppo: 1/2, \d\d:\d\d left > a slow judge \(00:\d\d so far\)\n", seen)


def test_quick_work_says_nothing(capsys):
    assert list(progress.track("ab", "ppo")) == ["a", "b"]
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert list(progress.track("ab", "ppo")) == ["a", "b"]
    assert "\rppo:   0%" in capsys.readouterr().err
