import pytest

from tests.sdks.fakes import FakeApi
from tests.sdks.jobs import Job
from tests.support import aws


@pytest.fixture
def api(provider, driver):
    return FakeApi(provider, driver.preset)


@pytest.fixture
def top():
    """The top level of the gateway's file."""
    return {}


@pytest.fixture
def gateway(serve, api, driver, top):
    """With nothing but the preset, and a prefix to show that each SDK keeps one."""
    signing = {"aws": aws.SETTINGS} if driver.preset == "ses" else {}
    return serve(top, preset=driver.preset, prefix="/mail", **signing)


@pytest.fixture
def job(gateway):
    return Job(f"{gateway.url}/mail")
