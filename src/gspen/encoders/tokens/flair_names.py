"""The language models that Flair publishes, by the names that Flair 0.15.1 has for them."""

import os
import re
from importlib import import_module
from pathlib import Path

_BERLIN = "https://flair.informatik.hu-berlin.de/resources/embeddings/flair"
_ZURICH = "https://files.ifi.uzh.ch/cl/siclemat/impresso/clef-hipe-2020/flair"

# A key is a name without its "-forward" or "-backward", which goes in the place of the braces.
_IN_BERLIN = {
    **{
        code: f"lm-{code}-opus-large-{{}}-v0.1.pt"
        for code in "ar bg cs da fa fi he hi hr id it nl no sl sv ta".split()  # noqa: SIM905
    },
    **{f"{code}-v0": f"lm-{code}-large-{{}}-v0.1.pt" for code in ("cs", "eu", "nl", "sl", "sv")},
    **dict.fromkeys(("en", "news"), "news-{}-0.4.1.pt"),
    **dict.fromkeys(("en-fast", "news-fast"), "lm-news-english-{}-1024-v0.2rc.pt"),
    "bg-fast": "lm-bg-small-{}-v0.1.pt",
    "de": "lm-mix-german-{}-v0.2rc.pt",
    "de-historic-ha": "lm-historic-hamburger-anzeiger-{}-v0.1.pt",
    "de-historic-rw": "redewiedergabe_lm_{}.pt",
    "de-historic-wz": "lm-historic-wiener-zeitung-{}-v0.1.pt",
    "es": "lm-es-{}.pt",
    "es-clinical": "es-clinical-{}.pt",
    "es-fast": "lm-es-{}-fast.pt",
    "eu": "lm-eu-opus-large-{}-v0.2.pt",
    "eu-v1": "lm-eu-opus-large-{}-v0.1.pt",
    "fr": "lm-fr-charlm-{}.pt",
    "ja": "japanese-{}.pt",
    "mix": "lm-mix-english-{}-v0.2rc.pt",
    "multi": "lm-jw300-{}-v0.1.pt",
    "multi-fast": "lm-multi-{}-fast-v0.1.pt",
    "multi-v0": "lm-multi-{}-v0.1.pt",
    "pl": "lm-polish-{}-v0.2.pt",
    "pl-opus": "lm-pl-opus-large-{}-v0.1.pt",
    "pt": "lm-pt-{}.pt",
    "pubmed": "pubmed-{}.pt",
}
_BOTH_DIRECTIONS = {
    **{name: f"{_BERLIN}/{file}" for name, file in _IN_BERLIN.items()},
    "de-impresso-hipe-v1": _ZURICH + "/de-hipe-flair-v1-{}/best-lm.pt",
    "en-impresso-hipe-v1": _ZURICH + "/en-flair-v1-{}/best-lm.pt",
    "fr-impresso-hipe-v1": _ZURICH + "/fr-hipe-flair-v1-{}/best-lm.pt",
    "ml": "https://raw.githubusercontent.com/qburst/models-repository/master/"
    "FlairMalayalamModels/ml-{}.pt",
}
_URLS = {
    **{
        re.sub("(-fast)?$", rf"-{direction}\1", name, count=1): url.format(direction)
        for name, url in _BOTH_DIRECTIONS.items()
        for direction in ("forward", "backward")
    },
    "pubmed-2015-forward": f"{_BERLIN}/pubmed-2015-fw-lm.pt",
    "pubmed-2015-backward": f"{_BERLIN}/pubmed-2015-bw-lm.pt",
    "am-forward": "http://ltdata1.informatik.uni-hamburg.de/amharic/models/flair/best-lm.pt",
}
_ON_THE_HUB = {
    f"uk-{direction}": f"dchaplinsky/flair-uk-{direction}" for direction in ("forward", "backward")
}
_LANGUAGE_CODES = {
    "arabic": "ar", "basque": "eu", "bulgarian": "bg", "croatian": "hr", "czech": "cs",
    "danish": "da", "dutch": "nl", "farsi": "fa", "finnish": "fi", "french": "fr", "german": "de",
    "hebrew": "he", "hindi": "hi", "indonesian": "id", "italian": "it", "japanese": "ja",
    "norwegian": "no", "persian": "fa", "polish": "pl", "portuguese": "pt", "slovenian": "sl",
    "spanish": "es", "swedish": "sv",
}  # fmt: skip


def fetch_language_model(name: str) -> Path:
    """Return the file of the model with this name, downloading it into Flair's cache if need be."""
    import pooch

    name = _usual_name(name)
    if name in _ON_THE_HUB:
        hub = import_module("huggingface_hub")
        return Path(hub.hf_hub_download(_ON_THE_HUB[name], "best-lm.pt"))
    if name not in _URLS:
        raise ValueError("there is no such file, and Flair has no model of that name")
    folder = Path(os.environ.get("FLAIR_CACHE_ROOT", "~/.flair")).expanduser() / "embeddings"
    if reads_lower_case(name):  # Their files all have the same name.
        folder /= name
    url = _URLS[name]
    return Path(pooch.retrieve(url, known_hash=None, fname=url.rpartition("/")[2], path=folder))


def file_in(folder: Path, name: str) -> Path:
    """Return where a folder like Flair's cache has the model of this name or path."""
    usual_name = _usual_name(name)
    if usual_name in _ON_THE_HUB or reads_lower_case(name):
        return folder / usual_name / "best-lm.pt"
    return folder / Path(_URLS.get(usual_name, name)).name


def _usual_name(name: str) -> str:
    language, _, rest = name.lower().partition("-")
    return f"{_LANGUAGE_CODES.get(language, language)}-{rest}"


def reads_lower_case(name: str) -> bool:
    """Return whether the published model of this name was trained on text in lower case."""
    return "impresso-hipe" in name.lower() and _usual_name(name) in _URLS
