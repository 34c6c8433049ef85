import pytest

from tests.support.ledgers import Desk


@pytest.fixture
async def desk(tmp_path):
    desk = await Desk(tmp_path / "idempost.db").open()
    yield desk
    await desk.close()
