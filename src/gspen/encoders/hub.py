"""Loading a Hugging Face model, and knowing it again later."""

import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import torch

from gspen.encoders.hub_files import Repository, is_commit, load_pretrained
from gspen.errors import InputError
from gspen.storage.checks import check_array, require
from gspen.storage.state import Saveable, State

# A model's fingerprint is its vector for this text. Unlike a hash of its files, that survives a
# change of file format or device, and still tells another tokenizer or a fine-tuned copy.
PROBE = "The quick brown fox jumps over 13 lazy dogs, and isn't sorry! Où est le café?"
_TOLERANCE = 1e-3
_LONGEST_WINDOW = 512

# Loading changes global state in `transformers`, and a fast tokenizer's settings are mutable.
_LOCK = threading.RLock()


class _Known(Protocol):
    def fingerprint(self) -> np.ndarray: ...


Loaded = TypeVar("Loaded", bound=_Known)


class Reference(Saveable, Generic[Loaded]):
    """Names a model, which is loaded on first use and is never saved or pickled.

    `folder` is where a local model was found, for use from another working directory. `commit` is
    the version of a model from the hub; without one, the latest is loaded.
    """

    _LOADER: ClassVar[Any]
    """Loads the model, from its repository and a device."""
    _model: Loaded | None = None

    def __init__(
        self,
        name: str,
        folder: str | None,
        commit: str | None,
        fingerprint: np.ndarray,
        device: str = "cpu",
    ) -> None:
        self.name, self.folder, self.commit = name, folder, commit
        self.fingerprint, self.device = fingerprint, device

    @classmethod
    def named(cls, name: str, device: torch.device) -> Self:
        return cls.load(name, open_repository(name), device)

    @classmethod
    def load(cls, name: str, repository: Repository, device: torch.device) -> Self:
        with _LOCK:
            model = cls._LOADER(repository, str(device))
        folder = None if repository.commit else repository.source
        reference = cls(name, folder, repository.commit, model.fingerprint(), str(device))
        reference._model = model
        return reference

    @property
    def num_features(self) -> int:
        return len(self.fingerprint)

    def to(self, device: torch.device) -> None:
        """Have the model compute on this device, from its next use."""
        with _LOCK:
            if str(device) != self.device:
                self.device, self._model = str(device), None

    def get_state(self) -> State:
        return {
            "name": self.name,
            "folder": self.folder,
            "commit": self.commit,
            "fingerprint": self.fingerprint,
        }

    def check(self) -> None:
        commit = self.commit
        require(commit is None or is_commit(commit), f"the encoder's commit is {commit!r:.60}")
        check_array("the encoder's fingerprint", self.fingerprint, np.float32, None)

    def loaded(self) -> Loaded:
        with _LOCK:
            if self._model is None:
                model = self._LOADER(Repository.open(self._source(), self.commit), self.device)
                check_fingerprint(self.name, model.fingerprint(), self.fingerprint)
                self._model = model
            return self._model

    def _source(self) -> str:
        if self.folder is None:
            return self.name
        for path in (Path(self.folder), Path(self.name).expanduser()):
            if path.is_dir():
                return str(path)
        raise InputError(f"the model needs its encoder's folder {self.name!r}, which is missing")


class Model:
    """A tokenizer and its transformer, in float32 and in evaluation mode."""

    def __init__(self, repository: Repository, device: str) -> None:
        source = repository.source
        # Weights that the files lack are drawn at random, which must not disturb a seeded run.
        with torch.random.fork_rng(devices=[]):
            model, self.tokenizer = load_pretrained(repository, _tokenizer)
        if model.main_input_name != "input_ids" or not hasattr(model.config, "hidden_size"):
            raise InputError(f"encoder {source!r} is not a model of text alone")
        self.width = model.config.hidden_size
        self.transformer = model.get_encoder() if model.config.is_encoder_decoder else model
        self.transformer.eval().to(device=device, dtype=torch.float32)
        self.device = device

        marked = self.tokenizer("a", return_special_tokens_mask=True)
        ids, special = marked["input_ids"], marked["special_tokens_mask"]
        if 0 not in special or len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise InputError(f"cannot load encoder {source!r}: its tokenizer's files are missing")
        self.prefix = ids[: special.index(0)]
        self.suffix = ids[len(ids) - special[::-1].index(0) :]

        longest = min(self.tokenizer.model_max_length, _LONGEST_WINDOW)
        positions = getattr(model.config, "max_position_embeddings", None) or longest
        if 0 < positions < longest:
            longest = positions - 2  # RoBERTa and its kin number their positions from 2.
        self.window = longest - len(self.prefix) - len(self.suffix)

    def tokenize(self, texts: Sequence[str], **options: bool) -> list[list[int]]:
        # A tokenizer refuses the lone surrogates that a Python string may hold.
        texts = [text.encode(errors="replace").decode() for text in texts]
        if not texts:
            return []
        with _LOCK:
            return self.tokenizer(texts, add_special_tokens=False, verbose=False, **options)[
                "input_ids"
            ]

    def fingerprint(self) -> np.ndarray:
        return self.means([PROBE], _LONGEST_WINDOW)[0]

    def means(self, texts: Sequence[str], tokens_per_batch: int) -> np.ndarray:
        """The mean of each text's token vectors."""
        tokens = self.tokenize(texts)
        windows = [(row, part) for row, ids in enumerate(tokens) for part in self._windows(ids)]
        windows.sort(key=lambda window: -len(window[1]))
        sums, sizes = np.zeros((len(texts), self.width)), np.zeros((len(texts), 1))
        first = 0
        while first < len(windows):
            size = max(1, tokens_per_batch // len(windows[first][1]))
            rows, batch = zip(*windows[first : first + size], strict=True)
            np.add.at(sums, list(rows), self._sums(batch))
            np.add.at(sizes[:, 0], list(rows), list(map(len, batch)))
            first += size
        return (sums / sizes.clip(min=1)).astype(np.float32)

    def _windows(self, ids: list[int]) -> Iterator[list[int]]:
        """Of about equal length, so that no last few tokens are read without context."""
        count = max(1, -(-len(ids) // self.window))
        for index in range(count):
            part = ids[index * len(ids) // count : (index + 1) * len(ids) // count]
            if window := [*self.prefix, *part, *self.suffix]:
                yield window

    def _sums(self, batch: Sequence[list[int]]) -> np.ndarray:
        return self.token_vectors(batch).sum(1).cpu().numpy()

    @torch.inference_mode()
    def token_vectors(self, batch: Sequence[list[int]]) -> torch.Tensor:
        """Return the last layer, `[texts, tokens, width]`, padded with 0 to the first's length."""
        longest, padding = len(batch[0]), self.tokenizer.pad_token_id or 0
        padded = [ids + [padding] * (longest - len(ids)) for ids in batch]
        lengths = torch.tensor(list(map(len, batch)), device=self.device)
        mask = torch.arange(longest, device=self.device) < lengths[:, None]
        vectors = self.transformer(
            input_ids=torch.tensor(padded, device=self.device), attention_mask=mask.long()
        )[0]
        return vectors.masked_fill(~mask[..., None], 0)


class TextReference(Reference[Model]):
    kind = "hub-text-model"
    _LOADER = Model


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # torch has no public test in all of the releases that are supported.
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def _tokenizer(transformers: Any, repository: Repository) -> Any:
    for file in ("config.json", "tokenizer_config.json"):
        # transformers takes any of its classes here, and some would load code that the files name.
        name = repository.read_json(file).get("tokenizer_class")
        if name and not re.fullmatch(r"(?!Auto|Rag)\w*(Tokenizer|TokenizerFast|Backend)", name):
            raise ValueError(f"{file} gives {name!r:.60} as its tokenizer, and that is none")
    return transformers.AutoTokenizer.from_pretrained(
        repository.source, revision=repository.commit, trust_remote_code=False
    )


def open_repository(name: str) -> Repository:
    """Return the folder of this name or, if there is none, the hub's model at its latest commit."""
    path = Path(name).expanduser()
    return Repository.open(str(path.resolve()) if path.is_dir() else name)


def check_fingerprint(name: str, found: np.ndarray, expected: np.ndarray) -> None:
    if found.shape != expected.shape or not (
        np.linalg.norm(found - expected) <= _TOLERANCE * np.linalg.norm(expected)
    ):
        raise InputError(
            f"encoder {name!r} is not the one that this model was trained with: "
            "it gives other vectors. Restore the original, or train again"
        )
