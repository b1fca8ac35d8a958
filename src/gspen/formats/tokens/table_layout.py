"""Whether a table holds tokens, and in which columns. It is found from the first rows."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from gspen.errors import InputError
from gspen.formats.labels import LABELS_OPTION, LabelSpec
from gspen.formats.sheets.sheet import Record, Sheet
from gspen.formats.table import cell_text, excerpts, folded, located_error
from gspen.formats.tokens.base import TagColumn, column_number, sole_column
from gspen.formats.tokens.syntax import (
    SENTENCE_END,
    SENTENCE_HEADING,
    TAG_HEADING,
    TOKEN_HEADINGS,
    share,
)
from gspen.formats.tokens.table_columns import MOST, Column

_NUM_FIRST_ROWS = 1000
_NUM_FIRST_CELLS = 50_000
_MAX_WIDTH = 200  # A wider table holds features.
_MAX_LONE_SENTENCE = 100  # More tokens than this, with nothing between them, are no one sentence.
_MIN_MEAN_LENGTH = 1.5  # Shorter groups of rows are examples, some of which share a value.
_MAX_SHARE_OF_SETS = 0.1  # A few tags hold a comma or a bar, but many cells of labels do.
_USUAL_TAG_HEADINGS = ("tags", "ner_tags", "labels")
_LABEL_HEADING = re.compile(r"(tag|label)s?")
_ID_HEADING = re.compile(r"(.*[ _])?id")
_DOCUMENT_HEADING = re.compile(r"doc[ _]?id|document([ _]?id)?")
_RANKED_HEADINGS = ("sentence", *reversed(TOKEN_HEADINGS))


def holds_tokens(sheet: Sheet, labels: LabelSpec | None) -> bool:
    """Return whether a table has tokens with tags, and not examples with sets of labels."""
    column = sole_column(labels)
    has_label_columns = labels is not None and column is None
    if has_label_columns or len(sheet.fields) > _MAX_WIDTH:
        return False
    return TableLayout(sheet, column).holds_tokens()


def filled_rows(sheet: Sheet) -> Iterator[tuple[Record, bool]]:
    """Yield each row that is not blank, and whether a blank one comes before it."""
    is_grid = sheet.header_line is not None
    # JSON and Parquet can tell an empty text, which is an example, from no value.
    blanks = (None, "") if is_grid else (None,)
    next_line, follows_blank = None, False
    for record in sheet.records():
        if all(cell in blanks for cell in record.cells):
            follows_blank = True
            continue
        if is_grid:  # Its records leave out empty lines, so only the numbers show them.
            follows_blank = next_line is not None and record.line > next_line
            text = "".join(map(cell_text, record.cells)) if sheet.delimiter else ""
            next_line = record.line + 1 + text.count("\n")
        yield record, follows_blank
        follows_blank = False


class TableLayout:
    """The columns of a table with a row per sentence, or a row per token.

    Attributes:
        tag_choices: The columns that may hold the tags.
        tags: The likeliest of them.
    """

    def __init__(self, sheet: Sheet, tag_column: TagColumn = None) -> None:
        self._sheet = sheet
        num_rows = max(2, min(_NUM_FIRST_ROWS, _NUM_FIRST_CELLS // len(sheet.fields)))
        rows = list(islice(filled_rows(sheet), num_rows))
        self._follows_blank = [follows_blank for _, follows_blank in rows]
        self.columns = [
            Column(field, [record.cells[field.position] for record, _ in rows])
            for field in sheet.fields
        ]
        self.tag_choices = self._tag_choices(tag_column)
        self.tags = max(self.tag_choices, key=lambda x: x.has_span_tags, default=None)

    @cached_property
    def tokens(self) -> Column | None:
        """The column of tokens, or else of plain text."""

        def merit(column: Column) -> tuple[float, ...]:
            is_named = column.heading in _RANKED_HEADINGS
            rank = _RANKED_HEADINGS.index(column.heading) if is_named else -1
            is_usual = column.heading == "tokens" and column.is_list
            fits = False
            if self.tags is not None and self.tags.is_sequence:
                fits = column.is_sequence and column.alignment(self.tags) >= 0.5
            elif self.tags is not None and self.tags.has_span_tags:
                fits = not column.is_sequence
            return is_usual, fits, column.is_text, rank, column.is_list, len(column.values)

        taken = [*self.tag_choices, self.document, self._named_sentence]
        candidates = [x for x in self.columns if x not in taken and x.heading != "id"]
        return max(candidates, key=merit, default=None)

    @cached_property
    def has_row_per_token(self) -> bool:
        if self.tokens is None or self.tokens.is_sequence:
            return False
        if self.tags is not None and (self.tags.is_sequence or self.tags.has_span_tags):
            return not self.tags.is_sequence
        # Texts of one word, or in a script without spaces, may be grouped too.
        may_be_texts = self.tokens.heading == "text" and not (self.tags or self._named_sentence)
        is_grouped = _MIN_MEAN_LENGTH * self._count_sentences() <= len(self._follows_blank)
        return self._names_tokens or (is_grouped and not may_be_texts)

    @cached_property
    def is_plain_text(self) -> bool:
        """Whether a row's text has yet to be cut into sentences and tokens."""
        if self.tokens is None or self.tokens.is_list or self.has_row_per_token:
            return False
        is_aligned = self.tags is not None and self.tokens.alignment(self.tags) >= MOST
        return not (self._names_tokens or (is_aligned and self.tokens.is_sequence))

    @cached_property
    def document(self) -> Column | None:
        return next((x for x in self.columns if _DOCUMENT_HEADING.fullmatch(x.heading)), None)

    @cached_property
    def sentence(self) -> Column | None:
        """The column whose value changes with the sentence, in a row per token."""
        if self._named_sentence or self.ends_at_blanks or self.position:
            return self._named_sentence
        groups = [
            column
            for column in self._other_columns
            if 1 < len(set(column.runs)) == len(column.runs) <= len(column.cells) / _MIN_MEAN_LENGTH
        ]
        return max(groups, key=lambda column: len(column.runs), default=None)

    @cached_property
    def position(self) -> Column | None:
        return next((column for column in self._other_columns if column.counts_tokens), None)

    @cached_property
    def ends_at_blanks(self) -> bool:
        """Whether blank rows part the sentences. One after every row is a fault of line ends."""
        return not self._named_sentence and len(set(self._follows_blank[1:])) == 2

    def holds_tokens(self) -> bool:
        """Return whether these are tokens with tags, and not examples with sets of labels."""
        if self.tags is None:
            return False
        if self.tags.is_sequence:
            return self.tokens is not None and self._has_tag_per_item(self.tokens, self.tags)
        if self.tokens is None or self.tokens.is_sequence:
            return False
        return self.tokens.is_text and self._has_tag_per_row(self.tokens, self.tags)

    def check_sentences(self) -> None:
        """Refuse a row per token, unless it is clear which rows form a sentence."""
        num_rows, sentence = len(self._follows_blank), self.sentence
        if sentence and len(sentence.runs) > max(
            num_rows / _MIN_MEAN_LENGTH, _MIN_MEAN_LENGTH * len(set(sentence.runs))
        ):
            name = sentence.field.name
            raise self._error(f"a sentence's rows must be next to each other; sort by {name!r}")
        has_ends = sentence or self.position or self.document or self.ends_at_blanks
        if not has_ends and num_rows > _MAX_LONE_SENTENCE:
            raise self._error(
                "its rows are tokens, but nothing says where a sentence ends; add a column "
                "sentence_id, or a blank row after each sentence"
            )

    @cached_property
    def _named_sentence(self) -> Column | None:
        """The column of sentences' ids. Under the bare heading `sentence`, they must recur."""
        for column in self.columns:
            if SENTENCE_HEADING.fullmatch(column.heading) and not column.is_list:
                is_bare = column.heading in ("sent", "sentence", "sequence", "utterance")
                if not is_bare or _MIN_MEAN_LENGTH * len(column.runs) <= len(column.cells):
                    return column
        return None

    @property
    def _other_columns(self) -> list[Column]:
        taken = [self.tokens, self._named_sentence, *self.tag_choices]
        return [column for column in self.columns if column not in taken]

    @property
    def _names_tokens(self) -> bool:
        return self.tokens is not None and self.tokens.heading in set(TOKEN_HEADINGS) - {"text"}

    def _tag_choices(self, tag_column: TagColumn) -> list[Column]:
        if tag_column is not None:
            named = [x for x in self.columns if x.heading == folded(str(tag_column))]
            numbered = [
                x for x in self.columns if x.field.position + 1 == column_number(tag_column)
            ]
            return (named or numbered)[:1]
        if usual := [x for x in self.columns if x.heading in _USUAL_TAG_HEADINGS]:
            return usual
        others = [x for x in self.columns if x.heading not in TOKEN_HEADINGS]
        choices = [x for x in others if x.has_span_tags]
        choices = choices or [x for x in others if TAG_HEADING.fullmatch(x.heading)]
        if not choices:  # Beside a list of tokens, the tags are the lists with fewer values.
            lists = [x for x in self.columns if x.is_list]
            tokens = max(lists, key=lambda x: (x not in others, len(x.values)), default=None)
            choices = [
                x for x in lists if tokens and x is not tokens and x.alignment(tokens) >= MOST
            ]
        return [x for x in choices if re.match(r"ner|entit|(tag|label)$", x.heading)] or choices

    def _has_tag_per_item(self, tokens: Column, tags: Column) -> bool:
        alignment = tokens.alignment(tags)
        if tags.has_span_tags:
            return tokens.is_list or alignment >= 0.5
        # A set has no label twice. A vector of 0 and 1 has, but its length does not vary.
        repeats = any(len(set(row)) < len(row) for row in tags.rows)
        varies = len({len(row) for row in tags.rows if row}) > 1
        is_no_set = repeats and (varies or len(tags.values) > 2)
        if tokens.heading == "tokens" and tokens.is_list:
            return alignment >= 0.5 or is_no_set or not tags.values
        if alignment < MOST or not tokens.is_sequence:
            return False
        if is_no_set or _is_tag_heading(tags):
            return True
        if varies and tokens.is_list and tokens.heading in TOKEN_HEADINGS:
            raise self._ambiguity(tokens, tags, f"rename {tokens.field.name!r} to 'tokens'")
        return False

    def _has_tag_per_row(self, tokens: Column, tags: Column) -> bool:
        if tags.has_span_tags:
            return True
        has_sets = share(tags.texts, re.compile(r"\w[|;,] ?\w+$").search) > _MAX_SHARE_OF_SETS
        num_sentences = self._count_sentences()
        if has_sets or not _MIN_MEAN_LENGTH * num_sentences <= len(tokens.runs):
            return False
        num_stops = sum(bool(SENTENCE_END.fullmatch(text)) for text in tokens.texts)
        # Without an id, the groups may be those of a lexicon that is sorted by topic.
        group = self.sentence
        has_id = group is not None and bool(_ID_HEADING.fullmatch(group.heading))
        is_tagged = _is_tag_heading(tags) and (has_id or group is None)
        if self._named_sentence or is_tagged or 2 * num_stops >= num_sentences:
            return tokens.heading in TOKEN_HEADINGS or num_stops > 0
        if self._names_tokens and group and has_id:
            raise self._ambiguity(tokens, tags, f"rename {group.field.name!r} to sentence_id")
        return False

    def _count_sentences(self) -> int:
        """Return how many sentences the first rows form. If nothing groups them, each is one."""
        if self.sentence is not None:
            return len(self.sentence.runs)
        if self.position is not None:
            return self.position.texts.count(min(self.position.texts, key=int))
        return 1 + sum(self._follows_blank) if self.ends_at_blanks else len(self._follows_blank)

    def _ambiguity(self, tokens: Column, tags: Column, remedy: str) -> InputError:
        return self._error(
            f"{tags.field.name!r} may hold a tag for each token of {tokens.field.name!r}, or sets "
            f"of labels. For a tagger, {remedy} or give --input-format table; for sets, give "
            "--separator '|' (separator= in Python)"
        )

    def tags_error(self, tag_column: TagColumn) -> InputError:
        """Return the error for a table that has no column of tags, or several."""
        if self.tag_choices:
            names = [column.field.name for column in self.tag_choices]
            return self._error(f"any of {names} could hold the tags; choose with {LABELS_OPTION}")
        wanted = "tags, ner_tags or labels" if tag_column is None else repr(tag_column)
        names = [column.field.name for column in self.columns]
        return self._error(
            f"no column or key is named {wanted}; choose one of {excerpts(names)} with "
            f"{LABELS_OPTION}"
        )

    def _error(self, cause: str) -> InputError:
        return located_error(self._sheet.path, None, cause)


def _is_tag_heading(column: Column) -> bool:
    """Return whether a heading, such as `pos`, is one that only tokens' tags have."""
    return bool(
        TAG_HEADING.fullmatch(column.heading) and not _LABEL_HEADING.fullmatch(column.heading)
    )
