import pytest

from tests.support.database_relay import DatabaseRelay


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@pytest.fixture
def relay(database):
    relay = DatabaseRelay(database)
    yield relay
    relay.close()


@pytest.fixture
def states(postgres, database):
    """What the database holds, asked past every gateway and relay."""
    return lambda: postgres.sql(database, "SELECT state FROM idempost_records ORDER BY id").split()
