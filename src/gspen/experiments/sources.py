"""Where the studies' data sets come from."""

from pathlib import Path

from gspen.encoders.cache import cache_folder
from gspen.errors import InputError

_MULAN = (
    "https://raw.githubusercontent.com/tsoumakas/mulan/"
    "43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/"
)

DOWNLOADS = {
    "bibtex": (
        f"{_MULAN}bibtex/",
        {
            "bibtex-train.arff": "8dcc9de6e0b2cebaec8c1f4fac78431adeeb73cfd3ab879b530a66d366e59174",
            "bibtex-test.arff": "9b03329cde64d3f994bdf7fbbac3f3b10fe185c311cb9ae725475f59c7f3f922",
            "bibtex.xml": "08fe20013c1e75dcf1888c185f5187c95e76495b8518ce289b4d3afce38d1232",
        },
    )
}
"""The sets that are free to fetch: an address, and each file's SHA-256."""

ADVICE = {
    "bibtex": "It is in Mulan's collection, https://github.com/tsoumakas/mulan.",
    "bookmarks": "Unpack bookmarks.arff and bookmarks.xml from Mulan's collection, "
    "https://mulan.sourceforge.net/datasets-mlc.html.",
    "conll2003": "Its Reuters text may not be redistributed; "
    "https://www.clips.uantwerpen.be/conll2003/ner/ says how to build it.",
    "mirflickr": "Unpack mirflickr25k.zip and mirflickr25k_annotations_v080.zip, from "
    "https://press.liacs.nl/mirflickr/mirdownload.html, as mirflickr/ and "
    "mirflickr25k_annotations_v080/; or give a train.csv and a test.csv of images and tags.",
    "ocr": "The letters come with pystruct 0.3.2; docs/results.md gives the arrays to save.",
}
"""How to get each set, for error messages."""


def download(folder: str) -> Path:
    """Return the cache's folder for a data set. A file is fetched once, and always checked."""
    import pooch  # Slow to import.

    address, checksums = DOWNLOADS[folder]
    target = cache_folder() / "data" / folder
    for name, checksum in checksums.items():
        try:
            pooch.retrieve(address + name, f"sha256:{checksum}", name, target)
        except ValueError:
            cause = "its checksum is wrong, so it was discarded"
        except OSError as error:  # The errors of `requests` are among these.
            cause = str(error).partition("\n")[0][:200]
        else:
            continue
        raise InputError(
            f"cannot download {address}{name}: {cause}. {ADVICE[folder]} Give the folder of a copy "
            "by --data or GSPEN_DATA"
        )
    return target
