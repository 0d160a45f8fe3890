import os

import pytest

# Tests run on two workers; BLAS threads would only compete with them.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture
def at_suite_level():
    from tests.chance import suite_level  # NumPy must load after the settings above.

    with suite_level():
        yield
