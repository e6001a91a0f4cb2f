from pathlib import Path

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "quick", max_examples=15, deadline=None, derandomize=True, database=None
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not distributed with the project."""
    folder = Path(__file__).parent.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the public data sets are not here")
    return folder


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_programs():
    """Thousands of live executables exhaust the process's memory maps."""
    yield
    jax.clear_caches()
