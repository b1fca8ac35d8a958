"""The commands and their options. What each does is in a module of its own."""

import atexit
import gc
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from gspen import __version__
from gspen.cli.signals import unwind_on_termination
from gspen.errors import InputError, WorkerError
from gspen.streams import as_path

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        parser=as_path,
        help="CSV, TSV, xlsx, Parquet, JSON, fastText, ARFF or LIBSVM for label sets; CoNLL, "
        "CoNLL-U, a table, texts with spans or .npz for sequences; a table for targets, or of "
        "nodes. - is standard input.",
    ),
]
ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", parser=as_path, help="A file from `gspen train`.")
]
Metric = Literal["f1", "macro_f1", "micro_f1", "exact_match", "hamming_loss", "accuracy"]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Device = Annotated[str, typer.Option(help="Where torch computes: cpu, cuda or cuda:N.")]
EncoderCopy = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER", parser=as_path, help="A local copy of the model's pretrained encoder."
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed repeats a run.")]
InputFormat = Annotated[
    Literal["conll", "conllu", "jsonl", "table", "text"] | None,
    typer.Option(help="What a file of tokens is, if its content misleads."),
]
LabelColumns = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A table's label columns, or the column of tags if not that of training, or that "
        "of nodes' labels if not label.",
    ),
]
TargetColumns = Annotated[
    str | None,
    typer.Option(metavar="SPEC", help="The targets' columns, if not all those of training."),
]
Edges = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        parser=as_path,
        help="A table of edges, with source and target. DATA has the nodes, with id and label.",
    ),
]
Truth = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        parser=as_path,
        help="Score the nodes that DATA leaves unlabelled by this table of id and label. DATA's "
        "labels are given to the model.",
    ),
]
Separator = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT", help="What is between the labels in a cell.  [default: | ; , or a new line]"
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="That of DATA's text, such as cp1252.  [default: detected]"),
]
NoHeader = Annotated[
    bool, typer.Option("--no-header", help="The table has no header; its columns are 1, 2, ...")
]
Sheet = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="A workbook's sheet, by name or number.  [default: the first visible]"
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gspen {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Predict labels that depend on each other."""


@app.command()
def demo(
    out: Annotated[
        Path, typer.Option(metavar="FILE", parser=as_path, help="Where to save the picture.")
    ] = Path("gspen-demo.png"),
    blend: Annotated[
        float, typer.Option(min=0, max=1, help="The letters' share of each image; less is harder.")
    ] = 0.5,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train the four models to read noisy words. Needs no data."""
    from gspen.cli.demo import demo

    demo(out, blend, seed, as_json)


@app.command()
def train(
    data: DataPath,
    out: Annotated[
        Path, typer.Option(metavar="MODEL", parser=as_path, help="The model file to write.")
    ],
    valid: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA", parser=as_path, help="Validate on this, not on a part of DATA."
        ),
    ] = None,
    model: Literal["unary", "struct", "spen", "gspen", "nlstruct", "dvn"] = "gspen",
    recipe: Annotated[
        str,
        typer.Option(help="default, paper-bibtex, paper-bookmarks, paper-tagging or paper-words."),
    ] = "default",
    metric: Annotated[
        Metric | None,
        typer.Option(
            help="What the model aims for. Targets take exact_match or accuracy, and nodes also "
            "macro_f1.  [default: f1 for label sets, exact_match for targets, accuracy for nodes]"
        ),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="The label columns: names, numbers from 1, a pattern such as 'TAG_*', or a Mulan "
            "XML file. Not needed if an XML file beside DATA, MEKA's -C, or a CSV's column named "
            "labels or tags says which they are. For tokens, the one column of tags: a number, a "
            "CoNLL-U column or MISC key, or a JSON key; by default the last column, or UPOS. "
            "For nodes, the one column of labels; by default label.",
        ),
    ] = None,
    targets: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="Predict a class for each of these columns: names, numbers from 1 or a pattern.",
        ),
    ] = None,
    edges: Edges = None,
    valid_edges: Annotated[
        Path | None,
        typer.Option(metavar="FILE", parser=as_path, help="The edges of the nodes in --valid."),
    ] = None,
    separator: Separator = None,
    types: Annotated[
        str | None,
        typer.Option(
            metavar="NAME=TYPE,...",
            help="The types of some columns: number, date, category, text or ignore.",
        ),
    ] = None,
    rules: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            parser=as_path,
            help="Rules that predictions never break: a CSV of rows such as implies,a,b or "
            "one_of,a,b,c, or a Mulan XML hierarchy. A target's class is column=value. A "
            "tagger takes at_most,k,type.",
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A Hugging Face model's name or folder. For tokens, also bilstm-cnn[:VECTORS], "
            "fine-tune:NAME or flair[:NAMES].  [default: tfidf for texts, lexical for tokens, "
            "SigLIP for pictures]",
        ),
    ] = None,
    scheme: Annotated[
        Literal["auto", "BIO", "BIOES", "BILOU", "BMES", "BMEWO", "IOB1", "IOE", "IOE1", "none"]
        | None,
        typer.Option(help="For sequences: which tags may follow which.  [default: auto]"),
    ] = None,
    tokenizer: Annotated[
        Literal["auto", "whitespace", "english", "words", "characters"] | None,
        typer.Option(help="For a tagger: what cuts raw text into tokens.  [default: auto]"),
    ] = None,
    gazetteer: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            parser=as_path,
            help="For a tagger: lists of known names, as a CSV of name,phrase rows.",
        ),
    ] = None,
    entity_ratio: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Only some entities are marked, and about this share of all tokens lie in one.",
        ),
    ] = None,
    tag_names: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="The names of the tags 0, 1, 2, ...: O,B-PER,I-PER."),
    ] = None,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    seed: Seed = 0,
    device: Device = "cpu",
    resume: Annotated[
        bool,
        typer.Option(
            "--resume", help="Go on from MODEL.checkpoint; refuse if data or settings differ."
        ),
    ] = False,
) -> None:
    """Train a model, and print each stage's validation score."""
    from gspen.cli.commands import train
    from gspen.formats import DataFile

    options = {"model": model, "recipe": recipe, "random_state": seed}
    optional = {
        "metric": metric,
        "rules": rules,
        "encoder": encoder,
        "scheme": scheme,
        "tokenizer": tokenizer,
        "gazetteer": gazetteer,
        "entity_ratio": entity_ratio,
        "tag_names": tag_names,
    }
    given = {name: value for name, value in optional.items() if value is not None}
    file = DataFile(data, labels, separator, input_format, encoding, not no_header, sheet, types)
    file = replace(file, targets=targets, edges=edges)
    if (valid_edges is not None) != (valid is not None and edges is not None):
        raise InputError(
            "validating on other graphs takes all of --edges, --valid and --valid-edges"
        )
    validation = None if valid is None else replace(file, path=valid, edges=valid_edges)
    train(file, out, validation, options | given, device, resume=resume)


@app.command()
def predict(
    model: ModelPath,
    data: DataPath,
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            parser=as_path,
            help="Where to write; - is standard output. With .gz, .bz2 or .xz it is compressed.",
        ),
    ] = Path("-"),
    output_format: Annotated[
        Literal["jsonl", "csv", "tsv", "conll"] | None,
        typer.Option(
            "--format", help="conll is for tokens.  [default: by --out's suffix, or jsonl]"
        ),
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=0, help="Give only this many probabilities, the highest.")
    ] = None,
    known: Annotated[
        bool,
        typer.Option(
            "--known", help="Keep to DATA's labels, tags or spans. The rest are predicted."
        ),
    ] = False,
    labels: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --known: the label columns.")
    ] = None,
    targets: TargetColumns = None,
    edges: Edges = None,
    separator: Separator = None,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    encoder: EncoderCopy = None,
    device: Device = "cpu",
) -> None:
    """Write a line for each example, node, sentence or text. A tagger also takes plain text."""
    from gspen.cli.commands import predict
    from gspen.formats import DataFile

    file = DataFile(data, labels, separator, input_format, encoding, not no_header, sheet)
    file = replace(file, targets=targets, edges=edges)
    predict(model, file, out, output_format, top, device, encoder, known=known)


@app.command()
def evaluate(
    model: ModelPath,
    data: DataPath,
    as_json: Json = False,
    labels: LabelColumns = None,
    targets: TargetColumns = None,
    edges: Edges = None,
    truth: Truth = None,
    separator: Separator = None,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    encoder: EncoderCopy = None,
    device: Device = "cpu",
) -> None:
    """Score a model on labelled data."""
    from gspen.cli.commands import evaluate
    from gspen.formats import DataFile

    file = DataFile(data, labels, separator, input_format, encoding, not no_header, sheet)
    file = replace(file, targets=targets, edges=edges, truth=truth)
    evaluate(model, file, as_json, device, encoder)


@app.command()
def tune(
    model: ModelPath,
    data: DataPath,
    out: Annotated[
        Path,
        typer.Option(metavar="MODEL", parser=as_path, help="The file to write; it may be MODEL."),
    ],
    metric: Annotated[
        Metric | None,
        typer.Option(
            help="What to aim for: a metric that train takes. A tagger takes f1, "
            "exact_match or accuracy."
        ),
    ] = None,
    precision: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Aim for the most recall at this precision, as 0.9."),
    ] = None,
    rules: Annotated[
        Path | None,
        typer.Option(metavar="FILE", parser=as_path, help="Rules to replace the model's."),
    ] = None,
    labels: LabelColumns = None,
    targets: TargetColumns = None,
    edges: Edges = None,
    truth: Truth = None,
    separator: Separator = None,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    encoder: EncoderCopy = None,
    device: Device = "cpu",
) -> None:
    """Change how a model's probabilities become labels.

    DATA must be labelled examples that training never saw.
    """
    from gspen.base.tuning import Goal
    from gspen.cli.commands import tune
    from gspen.formats import DataFile

    file = DataFile(data, labels, separator, input_format, encoding, not no_header, sheet)
    file = replace(file, targets=targets, edges=edges, truth=truth)
    tune(model, file, out, Goal(metric, precision, rules), device, encoder)


@app.command()
def report(
    model: ModelPath,
    data: DataPath,
    out: Annotated[
        Path, typer.Option(metavar="FILE.html", parser=as_path, help="The page to write.")
    ],
    labels: LabelColumns = None,
    targets: TargetColumns = None,
    edges: Edges = None,
    truth: Truth = None,
    separator: Separator = None,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    encoder: EncoderCopy = None,
    device: Device = "cpu",
) -> None:
    """Write a page on what a model learned, and how it scores."""
    from gspen.cli.commands import report
    from gspen.formats import DataFile

    file = DataFile(data, labels, separator, input_format, encoding, not no_header, sheet)
    file = replace(file, targets=targets, edges=edges, truth=truth)
    report(model, file, out, device, encoder)


@app.command()
def reproduce(
    experiment: Literal["bibtex", "bookmarks", "tagging", "ner", "words", "handwriting"],
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", parser=as_path, envvar="GSPEN_DATA", help="Where the data sets are."
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many times to repeat each run.")] = 1,
    quick: Annotated[
        bool, typer.Option("--quick", help="A smoke run, whose figures mean nothing.")
    ] = False,
    out: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER", parser=as_path, help="Where figures, plots and finished runs go."
        ),
    ] = Path("results"),
    encoders: Annotated[
        list[str] | None,
        typer.Option(
            "--encoder",
            metavar="NAME",
            help="For tagging and ner: the encoder. For ner it may be repeated.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a study and print its table. Runs that are finished are not repeated."""
    from gspen.cli.reproduce import reproduce
    from gspen.experiments.study import Study

    if encoders and experiment not in ("ner", "tagging"):
        raise InputError(f"--encoder is for ner and tagging; {experiment} has no choice of encoder")
    study = Study(out, data, seeds, quick, encoders=tuple(encoders or ()))
    reproduce(experiment, study, as_json)


def main() -> None:
    """Run the command line. It exits with 2 on bad input, and with 1 if resources fail."""
    warnings.showwarning = _show_warning
    # Importing makes a million objects that are never garbage. Searching them again and again,
    # and once more at exit, would take longer than a small prediction.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        with unwind_on_termination():
            app(prog_name="gspen")
    except (InputError, WorkerError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        print("error: out of memory; use fewer rows or labels, or more memory", file=sys.stderr)
        sys.exit(1)


def _is_out_of_memory(error: Exception) -> bool:
    """Torch raises a `RuntimeError`, and on the CPU only its text tells the cause."""
    phrases = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print a warning without the source line, which means nothing on the command line."""
    print(f"warning: {message}", file=sys.stderr)
