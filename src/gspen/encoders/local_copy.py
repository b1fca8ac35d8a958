"""Has a saved model use a local copy of its pretrained encoder."""

import os
from pathlib import Path

from gspen.encoders.hub import Reference
from gspen.encoders.tokens.flair import Flair
from gspen.errors import InputError
from gspen.storage.checks import OutsideFileError
from gspen.storage.state import Saveable


class LocalCopy:
    """Points the pretrained encoders among a model's parts at a folder, as they are built."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        is_path = isinstance(folder, str | os.PathLike) and os.fspath(folder) != ""
        if not is_path or not Path(folder).expanduser().is_dir():
            raise InputError(
                "encoder must be a folder that holds a copy of the model's pretrained encoder; "
                f"{str(folder)!r} is not a folder"
            )
        self.folder = Path(folder).expanduser().resolve()
        self.is_used = False

    def attach(self, part: Saveable) -> None:
        """Load the copy if this part is a pretrained encoder, and check that it is the same."""
        if isinstance(part, Reference | Flair):
            try:
                part.use_copy(self.folder)
            except InputError as error:
                raise OutsideFileError(str(error)) from None
            self.is_used = True
