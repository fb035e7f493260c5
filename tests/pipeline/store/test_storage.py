import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from overopt.pipeline.store import storage


def test_a_result_exists_only_once_it_is_whole(tmp_path):
    def interrupted(out):
        (out / "half").touch()
        assert not (tmp_path / "stage").exists()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        storage.ensure(tmp_path / "stage", interrupted)
    storage.ensure(tmp_path / "stage", lambda out: (out / "whole").touch())
    assert [file.name for file in (tmp_path / "stage").glob("[!.]*")] == ["whole"]


def test_jobs_that_start_together_build_once(tmp_path):
    builds = []

    def slow(out):
        builds.append(out)
        time.sleep(0.2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: storage.ensure(tmp_path / "stage", slow), range(4)))
    assert len(builds) == 1
