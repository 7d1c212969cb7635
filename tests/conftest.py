import shutil

import pytest

from tests.helpers import TINY, geo, random_bundle


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A work folder, with a space in its name, after the whole recipe. Read only."""
    work = tmp_path_factory.mktemp("work folder")
    geo("run", "--config", TINY, "--work_dir", work, "--nj", 2)
    return work


@pytest.fixture
def work(finished, tmp_path):
    """The finished work folder, put back as it was after the test."""
    shutil.copytree(finished, tmp_path / "saved", symlinks=True)
    yield finished
    shutil.rmtree(finished)
    shutil.move(tmp_path / "saved", finished)


@pytest.fixture
def bundle():
    return random_bundle()


@pytest.fixture
def bundle_dir(bundle, tmp_path):
    bundle.save(tmp_path / "model")
    return tmp_path / "model"
