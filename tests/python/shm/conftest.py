import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def path():
    # pytest's own folders can be too long for a socket's address.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "socket")
