"""The files of a Hugging Face model, at one commit, loaded so that none of them can run code."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Self, TypeVar

import torch

from gspen.encoders.cache import weights_digest
from gspen.errors import InputError, warn

# Before these, a model's config could run code in spite of `trust_remote_code=False`
# (CVE-2026-4372, CVE-2026-5241), and its weights in spite of `weights_only` (CVE-2026-24747).
_SAFE_VERSIONS = ("transformers>=5.5", "torch>=2.10")
# Any other implementation of attention or of experts may be fetched from the hub.
_BUILT_IN_KERNELS = (None, "eager", "sdpa", "flex_attention", "batched_mm", "grouped_mm")
_INSTALL_HINT = 'in a clone of gspen, run: pip install ".[transformers]"'

TRANSFORMERS_LOCK = threading.RLock()
"""Loading changes global state in `transformers`, and a fast tokenizer's settings are mutable."""

PreprocessorT = TypeVar("PreprocessorT")


@dataclass(frozen=True)
class Repository:
    """A local folder, or a model's name on the hub together with a commit."""

    source: str
    commit: str | None

    @classmethod
    def open(cls, source: str, commit: str | None = None) -> Self:
        """Return the repository at `commit` or, without one, at its latest."""
        _check_packages(source)
        if Path(source).is_dir():
            return cls(source, None)
        with loading_errors(source, commit):
            hub = import_module("huggingface_hub")
            config = hub.hf_hub_download(source, "config.json", revision=commit)
        return cls(source, Path(config).parent.name)  # The cache has a folder for each commit.

    def file(self, name: str) -> Path | None:
        """Return the local path of one of its files, or None if it has no such file."""
        if self.commit is None:
            path = Path(self.source, name)
            return path if path.is_file() else None
        hub = import_module("huggingface_hub")
        # The cache also knows which files a commit lacks, so this works without a network.
        if cached := hub.try_to_load_from_cache(self.source, name, revision=self.commit):
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hub.hf_hub_download(self.source, name, revision=self.commit))
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except hub.errors.LocalEntryNotFoundError as error:
            # A mirror's plain 404 ends here too, and is an answer. No network is none.
            response = getattr(error.__cause__, "response", None)
            if response is None or response.status_code != HTTPStatus.NOT_FOUND:
                warn(
                    f"encoder {self.source!r} is read without {name}: that is not in the cache, "
                    "and the hub cannot be asked whether there is one"
                )
            return None

    def read_json(self, name: str) -> Any:
        """Return the content of one of its files, or an empty dict if it has no such file."""
        path = self.file(name)
        return json.loads(path.read_bytes()) if path else {}


def open_repository(name: str) -> Repository:
    """Return the folder of this name or, if there is none, the hub's model at its latest commit."""
    path = Path(name).expanduser()
    return Repository.open(str(path.resolve()) if path.is_dir() else name)


def is_commit(value: object) -> bool:
    """Return whether this is a commit's full hash, and so no branch that could move."""
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{40}", value) is not None


@contextmanager
def loading_errors(source: str, commit: str | None) -> Iterator[None]:
    """Turn any fault in an encoder's files, or in fetching them, into an error that names it."""
    try:
        yield
    except Exception as error:  # The hub, the file readers and each model raise their own kinds.
        cause = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which is never run"
        at_commit = f" at commit {commit}" if commit else ""
        raise InputError(
            f"cannot load encoder {source!r}{at_commit} as a Hugging Face model's name or folder: "
            f"{cause}"
        ) from error


def load_pretrained(
    repository: Repository, load_preprocessor: Callable[[ModuleType, Repository], PreprocessorT]
) -> tuple[Any, PreprocessorT]:
    """Return the model, and what `load_preprocessor` makes of `transformers` and the repository."""
    transformers = import_module("transformers")
    source, commit = repository.source, repository.commit
    # Its report of the unused head of a language model would alarm, for no reason.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        # Weights that the files lack are drawn at random, which must not disturb a seeded run.
        with loading_errors(source, commit), torch.random.fork_rng(devices=[]):
            config, _ = transformers.PreTrainedConfig.get_config_dict(source, revision=commit)
            _check_config(config)
            # transformers would follow an adapter to a base model, at any commit and unchecked.
            if transformers.utils.is_peft_available() and repository.file("adapter_config.json"):
                raise ValueError("it has a PEFT adapter; merge that into the model first")
            model, report = transformers.AutoModel.from_pretrained(
                source,
                revision=commit,
                trust_remote_code=False,
                weights_only=True,
                output_loading_info=True,
            )
            preprocessor = load_preprocessor(transformers, repository)
    finally:
        transformers.logging.set_verbosity(verbosity)
    missing = [key for key in report["missing_keys"] if not key.startswith(("pooler", "decoder"))]
    if missing:
        warn(f"encoder {source!r} has no weights for {min(missing)}, which are left random")
    return model, preprocessor


def pretrained_digest(model: torch.nn.Module) -> str:
    """Return a hash of all weights but the pooler's, which is unused and may have been random."""
    parts = [part for name, part in model.named_children() if name != "pooler"]
    return weights_digest(torch.nn.ModuleList(parts))


def _check_packages(source: str) -> None:
    """Require `transformers`, and versions of it and of torch that are safe to load with."""
    try:
        import_module("transformers")
    except ImportError:
        raise InputError(
            f"encoder {source!r} needs the transformers package; {_INSTALL_HINT}"
        ) from None
    for requirement in _SAFE_VERSIONS:
        try:
            import_module("transformers.utils.versions").require_version(requirement)
        except ImportError:
            raise InputError(
                f"encoder {source!r} needs {requirement}, since older versions let a model's "
                f"files run code; {_INSTALL_HINT}"
            ) from None


def _check_config(config: object) -> None:
    """Refuse the settings, at any depth, for which transformers fetches and imports code."""
    if isinstance(config, list):
        for item in config:
            _check_config(item)
    elif isinstance(config, dict):
        for key, value in config.items():
            chooses_kernel = re.fullmatch("_?(attn|experts)_implementation(_internal)?", str(key))
            needs_code = key in ("quantization_config", "trust_remote_code")
            if (chooses_kernel and value not in _BUILT_IN_KERNELS) or (needs_code and value):
                raise ValueError(
                    f"its config sets {key} to {value!r:.60}, which calls for code from "
                    "elsewhere, and that is never run"
                )
            _check_config(value)
