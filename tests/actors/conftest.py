import pytest


@pytest.fixture(params=["in_process", pytest.param("ray", marks=pytest.mark.ray)])
def host(request):
    """The arguments that put a Runtime on each host."""
    return {"address": request.getfixturevalue("ray_address")} if request.param == "ray" else {"in_process": True}
