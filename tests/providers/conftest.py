import pytest


@pytest.fixture
def gateway(serve, request):
    """A gateway with nothing but the preset that the test file is named after."""
    return serve(preset=request.path.stem.removeprefix("test_"))
