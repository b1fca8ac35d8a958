"""Plain text, cut into sentences and tokens as in CoNLL-2003 and the Penn Treebank."""

import re
from collections.abc import Iterator
from itertools import pairwise

from gspen.formats.tokens.sentence import Sentence

# These come before a name or a number, so they never end a sentence.
_TITLES = (
    "Mr|Mrs|Ms|Messrs|Dr|Prof|Sen|Rep|Gov|Gen|Col|Lt|Sgt|Capt|Maj|Adm|Rev|Hon|Pres|St|Mt|Ft|"
    "vs|cf|approx|e\\.g|i\\.e"
)
_ABBREVIATIONS = (
    "Inc|Corp|Co|Ltd|Bros|Jr|Sr|Ave|Blvd|Rd|Dept|Univ|Calif|Fla|Ph\\.D|etc|al|"
    "Jan|Feb|Apr|Jun|Jul|Aug|Sep|Sept|Oct|Nov|Dec"
)
# After an abbreviation, only such a word shows that a new sentence starts.
_SENTENCE_OPENER = re.compile(
    "The|A|An|He|She|It|They|We|I|You|This|That|These|Those|There|But|And|In|On|At|However|His|"
    "Her|Its|Their|If|When|Then|After|What"
)
# Python's \w leaves out combining marks, such as accents and the vowel signs of Indic scripts.
_MARK = r"\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff\u0e31-\u0e4e\u00ad"
_WORD = rf"[\w{_MARK}\u200c]"
_TOKEN = re.compile(
    rf"""
    (?:https?://|www\.)[^\s<>"]*[^\s<>"'.,;:!?)\]\u2019”]
    | [\w.+-]{{1,64}}@\w[\w-]*(?:\.[\w-]+)+
    | [@#][^\W\d]\w*
    | (?:{_TITLES}|{_ABBREVIATIONS})\.(?!\w)
    | (?:No|Nos|Fig|Vol|pp?)\.(?=\ ?\d)
    | (?:[^\W\d_]\.){{2,}}(?:-{_WORD}+)*(?!\w)
    | (?!I\.)[A-Z]\.(?=\s+[^\W\d_])
    | ['\u2019](?i:s|re|ve|ll|d|m)\b
    | {_WORD}+(?:(?:[-'\u2019&]|(?<=\d)[.,:/](?=\d)|\.(?=(?:com|org|net|edu|gov|io)\b)){_WORD}+)*
    | \.{{2,}} | -{{2,}} | [!?]+ | `` | ''
    | [\U0001f1e6-\U0001f1ff]{{2}}
    | [^\s\u200b\ufeff](?:[\ufe0f\U0001f3fb-\U0001f3ff]|\u200d\S)*
    """,
    re.VERBOSE,
)
_CLITIC = re.compile(r"(?i)(?<=[^-&])(n['\u2019]t|['\u2019](s|re|ve|ll|d|m)|(?<=^can)not)$")
_STOP = re.compile(r"[!?]+|\.+|[…。\uff01\uff1f।؟]")
_TITLE = re.compile(rf"(?:{_TITLES})\.")
_CLOSERS = {'"', "'", "''", ")", "]", "”", "\u2019", "»", "」"}
_LINE_END = re.compile(r"\r\n|[\n\r\u2028\x85]")
_MIN_WRAP_WIDTH = 40  # Text is not wrapped at fewer columns, so a shorter line ended on purpose.
_MAX_CLITICS = 2


def sentences_of(text: str) -> Iterator[Sentence]:
    """Yield the sentences of a text. Every token is a slice of it, unchanged."""
    sentence = Sentence(text=text)
    previous = ""  # The last token before any closing quotes and brackets.
    previous_end = line_start = 0
    for start, end in english_offsets(text):
        token = text[start:end]
        gap = text[previous_end:start]
        num_breaks = 0 if gap == " " else len(_LINE_END.findall(gap))
        is_closer = token in _CLOSERS and (not gap or _can_close(token, sentence.tokens))
        if sentence.tokens:
            after_closer = sentence.tokens[-1] in _CLOSERS
            if (
                num_breaks > 1
                or (num_breaks and _ends_with_line(previous, token, previous_end - line_start))
                or (not is_closer and _ends_with_punctuation(previous, token, gap, after_closer))
            ):
                yield sentence
                sentence = Sentence(text=text)
        sentence.tokens.append(token)
        sentence.offsets.append((start, end))
        previous_end = end
        if not is_closer:
            previous = token
        if num_breaks:
            line_start = start
    if sentence.tokens:
        yield sentence


def english_offsets(text: str) -> Iterator[tuple[int, int]]:
    """Yield each token's start and end. A clitic, such as n't, is a token of its own."""
    for match in _TOKEN.finditer(text):
        word, ends = match[0], [match.end()]
        while len(ends) <= _MAX_CLITICS and "/" not in word and (clitic := _CLITIC.search(word)):
            word = word[: clitic.start()]
            ends.insert(0, match.start() + len(word))
        yield from pairwise([match.start(), *ends])


def _can_close(token: str, tokens_before: list[str]) -> bool:
    """Return False for a straight quote that opens a quotation."""
    return token not in ('"', "'") or tokens_before.count(token) % 2 == 1


def _ends_with_line(previous: str, following: str, line_length: int) -> bool:
    """Return whether a line break between two tokens ends a sentence, as it does a headline."""
    goes_on = previous == "," or following[0].islower() or following[0] in ".,;:!?)"
    return line_length < _MIN_WRAP_WIDTH and not goes_on and not _TITLE.fullmatch(previous)


def _ends_with_punctuation(previous: str, following: str, gap: str, after_closer: bool) -> bool:
    """Return whether a sentence ends between two tokens, by a stop or an abbreviation."""
    if _STOP.fullmatch(following) or following in (",", ";", ":"):
        return False
    if not _STOP.fullmatch(previous):
        is_abbreviation = previous.endswith(".") and not _TITLE.fullmatch(previous)
        return is_abbreviation and bool(_SENTENCE_OPENER.fullmatch(following))
    if not gap:
        return not previous.isascii() or (following.istitle() and not after_closer)
    # `"Why?" he asked` and `Yahoo! shares` go on, but text without capitals has sentences too.
    return not following[0].islower() or (previous == "." and not after_closer) or "\n" in gap
