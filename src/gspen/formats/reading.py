"""The two ways to read a file: on its own terms, or on those of a trained model."""

import os
from pathlib import Path

from gspen.errors import InputError
from gspen.formats.arff import read_arff
from gspen.formats.dataset import Dataset
from gspen.formats.fields import Field, label_field, named_features, own_features
from gspen.formats.labels import Labels, LabelSpec, declared_labels, find_labels
from gspen.formats.matrices import feature_matrix, label_matrix
from gspen.formats.npz import holds_sequences, read_npz
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.table import Table
from gspen.formats.text import TextFile
from gspen.formats.text_table import is_csv, read_texts
from gspen.formats.tokens import holds_tokens, open_tokens, read_tokens


def read(
    path: str | os.PathLike[str], *, labels: LabelSpec | None = None, separator: str | None = None
) -> Dataset | SequenceDataset:
    """Read label sets from ARFF or a CSV of texts, or sequences from CoNLL, JSON Lines or `.npz`.

    Args:
        path: the file. Any but an `.npz` may be compressed by gzip, bzip2 or xz.
        labels: the label columns, as a list or a comma-separated string of names, numbers from
            1, ranges such as "1-6" and patterns such as "TAG_*"; or a Mulan XML file. By
            default, a Mulan XML beside the file or else MEKA's `-C n` says which they are.
            A CSV has one such column, by default the one named `labels` or `tags`. So has a
            file of tokens: a number, a CoNLL-U column or MISC key, or a key of JSON Lines.
        separator: the character between the labels in a CSV's cell. By default it is whichever
            of `|`, `;` and `,` the column holds.
    """
    return read_for_training(_as_path(path), labels, separator)


def read_for_training(
    path: Path, labels: LabelSpec | None, separator: str | None, *, pictures: bool = True
) -> Dataset | SequenceDataset:
    source = TextFile(path)
    if separator is None and not holds_sequences(path) and holds_tokens(source, labels):
        return read_tokens(open_tokens(source), labels)
    if is_csv(path):
        return read_texts(path, labels, separator, pictures)
    if separator is not None:
        raise InputError(f"{path}: a separator is for the cells of labels in a .csv or .tsv file")
    if holds_sequences(path):
        if labels is not None:
            raise InputError(f"{path}: it has no columns to choose labels from")
        return read_npz(path)
    table = read_arff(source)
    found = find_labels(table, labels)
    _check_present(table, found)
    return _assemble(table, own_features(table, set(found.names)), found)


def read_for_model(
    path: str | os.PathLike[str],
    *,
    feature_names: list[str] | None,
    num_features: int,
    label_names: list[str],
    labelled: bool,
    labels_named: bool = True,
) -> Dataset:
    """Read a file so that X has the model's features, matched by name if it has names.

    If `labelled`, y has the model's labels and then any others that the file declares. If not,
    label columns are neither needed nor read, and y has no columns. Unless `labels_named`, the
    model's names are mere numbers, and the labels that the file declares stand in for them.
    """
    table = _read_table(_as_path(path))
    if not labels_named and (declared := _declared_columns(table)):
        if labelled and len(declared) != len(label_names):
            raise table.error(
                f"the model takes {len(label_names)} labels by position, as it has no names for "
                f"them, but the file declares {len(declared)}"
            )
        label_names = declared
    if labelled:
        _check_present(table, Labels(label_names, "the model"))
    if feature_names is None:
        features = _features_by_position(table, num_features, label_names)
    else:
        features = named_features(table, feature_names)
    if not labelled:
        return _assemble(table, features, Labels([], "the model"))
    taken = {*label_names, *(table.columns[field.column].name for field in features)}
    unseen = [name for name in _declared_columns(table) if name not in taken]
    return _assemble(table, features, Labels([*label_names, *unseen], "the model"))


def read_for_tagger(path: Path, *, num_features: int, labelled: bool) -> SequenceDataset:
    if not holds_sequences(path):
        raise InputError(f"{path}: the model tags sequences, which are read from .npz files")
    data = read_npz(path, labelled=labelled)
    if (found := data.X[0].shape[1]) != num_features:
        raise InputError(f"{path}: a position has {found} features; the model takes {num_features}")
    return data


def _as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name; got a {type(path).__name__}")
    return Path(path)


def _read_table(path: Path) -> Table:
    if holds_sequences(path):
        raise InputError(f"{path}: it holds sequences, but the model predicts label sets")
    if is_csv(path):
        raise InputError(f"{path}: the model takes numeric features, which are read only from ARFF")
    source = TextFile(path)
    if holds_tokens(source, None):
        raise InputError(f"{path}: it is not ARFF, from which this model's features are read")
    return read_arff(source)


def _check_present(table: Table, labels: Labels) -> None:
    if missing := [name for name in labels.names if name not in table.positions]:
        others = f" (nor for {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise table.error(f"there is no column for label {missing[0]!r} of {labels.source}{others}")


def _declared_columns(table: Table) -> list[str]:
    labels = declared_labels(table)
    return [name for name in labels.names if name in table.positions] if labels else []


def _features_by_position(table: Table, count: int, label_names: list[str]) -> list[Field]:
    labels = set(_declared_columns(table))
    # A model fitted on bare arrays numbers its labels, and a feature may well be named "1".
    if len(labels) != len(label_names) or all(name in table.positions for name in label_names):
        labels.update(label_names)
    features = own_features(table, labels)
    if len(features) != count:
        raise table.error(
            f"the model takes {count} features by position, as it has no names for them, but the "
            f"columns that are not labels give {len(features)}"
        )
    return features


def _assemble(table: Table, features: list[Field], labels: Labels) -> Dataset:
    feature_columns = list(dict.fromkeys(table.columns[field.column].name for field in features))
    used = {*feature_columns, *labels.names}
    return Dataset(
        y=label_matrix(table, [label_field(table, name) for name in labels.names]),
        X=feature_matrix(table, features),
        label_names=labels.names,
        feature_names=[field.name for field in features],
        weights=table.weights,
        label_source=labels.source,
        feature_columns=feature_columns,
        ignored={
            column.name: "not a feature of the model" if column.usable else f"{column.kind} column"
            for column in table.columns
            if column.name not in used
        },
        rules=list(labels.rules),
    )
