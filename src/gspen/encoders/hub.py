"""References to Hugging Face models: a model file names one, and does not hold its weights."""

from abc import abstractmethod
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
import torch

from gspen.encoders.hub_files import TRANSFORMERS_LOCK, Repository, is_commit, open_repository
from gspen.encoders.hub_text import TextModel
from gspen.matrices import Floats
from gspen.storage.checks import OutsideFileError, check_array, check_kind, require
from gspen.storage.state import Saveable, State

_FINGERPRINT_TOLERANCE = 1e-3


class _HasFingerprint(Protocol):
    def fingerprint(self) -> Floats: ...


ModelT = TypeVar("ModelT", bound=_HasFingerprint)


class Reference(Saveable, Generic[ModelT]):
    """Names a pretrained model, which is loaded on first use and is no part of the saved state.

    A subclass gives a `kind`, and `read_model`.

    Attributes:
        name: As the user gave it.
        folder: Where a local model was found, for use from another working directory.
        commit: The version of a model from the hub. Without one, the latest is loaded.
        fingerprint: The model's vector for a fixed input. Unlike a hash of its files, that survives
            a change of file format or device, and still tells another tokenizer or a tuned copy.
        device: Where the model computes.
    """

    def __init__(
        self,
        name: str,
        folder: str | None,
        commit: str | None,
        fingerprint: Floats,
        device: str = "cpu",
    ) -> None:
        self.name = name
        self.folder = folder
        self.commit = commit
        self.fingerprint = fingerprint
        self.device = device
        self._model: ModelT | None = None

    @staticmethod
    @abstractmethod
    def read_model(repository: Repository, device: str) -> ModelT:
        """Load the model from its files."""

    @classmethod
    def named(cls, name: str, device: torch.device) -> Self:
        """Load the model in this folder or, if there is none, the hub's latest of this name."""
        return cls.from_repository(name, open_repository(name), device)

    @classmethod
    def from_repository(cls, name: str, repository: Repository, device: torch.device) -> Self:
        """Load a model whose name has been resolved already."""
        with TRANSFORMERS_LOCK:
            model = cls.read_model(repository, str(device))
        folder = None if repository.commit else repository.source
        reference = cls(name, folder, repository.commit, model.fingerprint(), str(device))
        reference._model = model
        return reference

    @property
    def num_features(self) -> int:
        """The length of the model's vectors."""
        return len(self.fingerprint)

    def loaded(self) -> ModelT:
        """Return the model. The first call loads it, and checks that it is the one of training."""
        with TRANSFORMERS_LOCK:
            if self._model is None:
                model = self.read_model(Repository.open(self._source(), self.commit), self.device)
                check_fingerprint(self.name, model.fingerprint(), self.fingerprint)
                self._model = model
            return self._model

    def use_copy(self, folder: Path) -> None:
        """Load the model from this folder, and check that it is the one of training."""
        with TRANSFORMERS_LOCK:
            model = self.read_model(Repository.open(str(folder)), self.device)
            check_fingerprint(str(folder), model.fingerprint(), self.fingerprint, self.name)
            self.folder, self._model = str(folder), model

    def to(self, device: torch.device) -> None:
        """Have the model compute on this device, from its next use."""
        with TRANSFORMERS_LOCK:
            if str(device) != self.device:
                self.device = str(device)
                self._model = None

    def get_state(self) -> State:
        return {
            "name": self.name,
            "folder": self.folder,
            "commit": self.commit,
            "fingerprint": self.fingerprint,
        }

    def check(self) -> None:
        check_kind("the encoder's name", self.name, str)
        check_kind("the encoder's folder", self.folder, str, type(None))
        commit = self.commit
        require(commit is None or is_commit(commit), f"the encoder's commit is {commit!r:.60}")
        check_array("the encoder's fingerprint", self.fingerprint, np.float32, None)

    def _source(self) -> str:
        """Return the name on the hub, or the folder: where it was, or else where its name leads."""
        if self.folder is None:
            return self.name
        for path in (Path(self.folder), Path(self.name).expanduser()):
            if path.is_dir():
                return str(path)
        if self.commit is not None:  # The folder held a copy of the hub's model.
            return self.name
        raise OutsideFileError(
            f"the model needs its encoder's folder {self.name!r}, which is missing; if it has "
            "moved, give its place with --encoder, or as gspen.load's encoder"
        )


class TextReference(Reference[TextModel]):
    """Names a tokenizer and its transformer."""

    kind = "hub-text-model"

    @staticmethod
    def read_model(repository: Repository, device: str) -> TextModel:
        return TextModel(repository, device)


def check_fingerprint(name: str, actual: Floats, expected: Floats, original: str = "") -> None:
    """Refuse a pretrained model whose fingerprint differs by more than rounding.

    If it was given as a copy, `original` is the name of the model of training.
    """
    tolerance = _FINGERPRINT_TOLERANCE * np.linalg.norm(expected)
    if actual.shape == expected.shape and np.linalg.norm(actual - expected) <= tolerance:
        return
    remedy = f"Give a copy of {original!r}" if original else "Restore the original, or train again"
    raise OutsideFileError(
        f"encoder {name!r} is not the one that this model was trained with: "
        f"it gives other vectors. {remedy}"
    )
