import pytest

from tests.upgrade.installation import create_database
from tests.upgrade.releases import RELEASE_DIRECTORIES, SERVER_URL, Release


@pytest.fixture(scope="module", params=RELEASE_DIRECTORIES, ids=lambda directory: directory.name)
def release(request):
    return Release(request.param)


@pytest.fixture
def installation(release, tmp_path):
    """Yield an installation with the secrets of `release` and an empty database."""
    with create_database(SERVER_URL) as database_url:
        yield release.create_installation(tmp_path / "data", database_url)
