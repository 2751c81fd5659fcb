import os

import pytest
from hypothesis import HealthCheck, settings

from support import SHARED

os.environ.setdefault("JAX_ENABLE_X64", "1")  # pymdp is compared in float64
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "25")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip(
            "the public networks and POMDPs have mixed licences, so they are kept in ../shared/data"
        )
    return SHARED
