import pytest

from exporters.triage.store.database import Database
from tests.exporters.triage.harness import serve_triage
from tests.support.postgres import POSTGRES_MISSING_REASON, Postgres, find_postgres_directory


@pytest.fixture(scope="session")
def postgres():
    if not find_postgres_directory():
        pytest.skip(POSTGRES_MISSING_REASON)
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def open_database(request, tmp_path):
    """A factory whose calls all open the same new database, as another sidecar or a restart does."""
    if request.param == "sqlite":
        return lambda: Database.open_sqlite(tmp_path / "triage.sqlite", fsync=False)
    url = request.getfixturevalue("postgres").create_database()
    return lambda: Database.open_postgres(url)


@pytest.fixture
def triage(open_database):
    with serve_triage(open_database()) as server:
        yield server


@pytest.fixture
def sqlite_triage(tmp_path):
    """For behaviour that does not depend on the database."""
    with serve_triage(Database.open_sqlite(tmp_path / "triage.sqlite", fsync=False)) as server:
        yield server
