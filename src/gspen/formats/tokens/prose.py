"""Plain text, cut into sentences and tokens as in CoNLL-2003 and the Penn Treebank."""

import re
from collections.abc import Iterator

from gspen.formats.tokens.sentences import Sentence, TagColumn, TokenFile

# These come before a name or a number, so they never end a sentence.
_TITLES = (
    "Mr|Mrs|Ms|Messrs|Dr|Prof|Sen|Rep|Gov|Gen|Col|Lt|Sgt|Capt|Maj|Adm|Rev|Hon|Pres|St|Mt|Ft|"
    "vs|cf|approx|e\\.g|i\\.e"
)
_ABBREVIATIONS = (
    "Inc|Corp|Co|Ltd|Bros|Jr|Sr|Ave|Blvd|Rd|Dept|Univ|Calif|Fla|Ph\\.D|etc|al|"
    "Jan|Feb|Apr|Jun|Jul|Aug|Sep|Sept|Oct|Nov|Dec"
)
_OPENERS = re.compile(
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
_WRAPPED = 40  # Text is not wrapped at fewer columns, so a shorter line ended on purpose.


class Prose(TokenFile):
    format_name = "plain text"
    has_documents = True

    def choose_tags(self, column: TagColumn) -> None:
        raise self.error("plain text has no tags")

    def understands(self, column: TagColumn) -> bool:
        return False

    def roles(self) -> dict[str, str]:
        return {}

    def sentences(self) -> Iterator[Sentence]:
        return sentences_of(self.source.text(own_line_ends=True))


def sentences_of(text: str) -> Iterator[Sentence]:
    """Every token is a slice of the text, unchanged."""
    sentence, line_start = Sentence(text=text), 0
    last, last_end = "", 0  # The last token before any closing quotes and brackets.
    for start, end in _token_offsets(text):
        token, gap = text[start:end], text[last_end:start]
        breaks = len(_LINE_END.findall(gap)) if gap != " " else 0
        closes = token in _CLOSERS and (not gap or _closes_quote(token, sentence.tokens))
        goes_on = last == "," or token[0].islower() or token[0] in ".,;:!?)"
        short = last_end - line_start < _WRAPPED and not goes_on
        if sentence.tokens and (
            breaks > 1
            or (breaks and short and not _TITLE.fullmatch(last))
            or (not closes and _ends(last, token, gap, sentence.tokens[-1] in _CLOSERS))
        ):
            yield sentence
            sentence = Sentence(text=text)
        sentence.tokens.append(token)
        sentence.offsets.append((start, end))
        last, last_end = last if closes else token, end
        line_start = start if breaks else line_start
    if sentence.tokens:
        yield sentence


def _token_offsets(text: str) -> Iterator[tuple[int, int]]:
    for found in _TOKEN.finditer(text):
        word, cuts = found[0], [found.end()]
        while len(cuts) < 3 and "/" not in word and (clitic := _CLITIC.search(word)):
            word = word[: clitic.start()]
            cuts.insert(0, found.start() + len(word))
        yield from zip([found.start(), *cuts], cuts, strict=False)


def _closes_quote(token: str, before: list[str]) -> bool:
    return token not in ('"', "'") or before.count(token) % 2 == 1


def _ends(last: str, following: str, gap: str, quoted: bool) -> bool:
    """Whether a sentence ends between two tokens."""
    if _STOP.fullmatch(following) or following in (",", ";", ":"):
        return False
    if not _STOP.fullmatch(last):
        abbreviated = last.endswith(".") and not _TITLE.fullmatch(last)
        return abbreviated and bool(_OPENERS.fullmatch(following))
    if not gap:
        return not last.isascii() or (following.istitle() and not quoted)
    # `"Why?" he asked` and `Yahoo! shares` go on, but text without capitals has sentences too.
    return not following[0].islower() or (last == "." and not quoted) or "\n" in gap
