import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets, which may not be redistributed and so are not in the repository."""
    folder = os.environ.get("GSPEN_DATA")
    if not folder:
        pytest.skip("needs the public data sets: set GSPEN_DATA to their folder")
    return Path(folder)
