import itertools
import re

import pytest

from gspen.schemes import SCHEMES, are_span_tags, legal_moves

GRAMMARS = {
    "BIO": "(O|Bx(Ix)*|By(Iy)*)*",
    "BIOES": "(O|Sx|Sy|Bx(Ix)*Ex|By(Iy)*Ey)*",
    "IOB1": "(O|Ix(Ix|Bx)*|Iy(Iy|By)*)*",
    "IOE": "(O|(Ix)*Ex|(Iy)*Ey)*",
    "IOE1": "(O|(Ix|Ex)*Ix|(Iy|Ey)*Iy)*",
    "BILOU": "(O|Ux|Uy|Bx(Ix)*Lx|By(Iy)*Ly)*",
    "BMES": "(O|Sx|Sy|Bx(Mx)*Ex|By(My)*Ey)*",
    "BMEWO": "(O|Wx|Wy|Bx(Mx)*Ex|By(My)*Ey)*",
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_legal_moves_spell_exactly_the_grammar(scheme):
    tags = ["O", *(f"{prefix}-{kind}" for prefix in SCHEMES[scheme] for kind in "xy")]
    first, between, last = legal_moves(tags, scheme)
    for length in range(1, 5):
        for path in itertools.product(range(len(tags)), repeat=length):
            legal = first[path[0]] and last[path[-1]] and between[path[:-1], path[1:]].all()
            text = "".join(tags[tag] for tag in path).replace("-", "")
            assert legal == bool(re.fullmatch(GRAMMARS[scheme], text)), text


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("form", "outside"), [("{0}_{1}", "O"), ("{1}_{0}", "-"), ("{1}-{0}", "0"), ("{2}-{1}", "nil")]
)
def test_the_spelling_does_not_change_what_is_legal(scheme, form, outside):
    pairs = list(itertools.product(SCHEMES[scheme], ["LOC", "work_of-art"]))
    usual = ["O", *(f"{letter}-{kind}" for letter, kind in pairs)]
    spelt = [outside, *(form.format(letter, kind, letter.lower()) for letter, kind in pairs)]
    assert are_span_tags(spelt)
    for actual, expected in zip(
        legal_moves(spelt, scheme), legal_moves(usual, scheme), strict=True
    ):
        assert (actual == expected).all()


@pytest.mark.parametrize(
    "names",
    ["B-PER O", "B I O", "B M E S", "B-a I-a O X", "PER_B LOC_B -", "U-PER O", "B-NP I-NP B-VP"],
)
def test_span_tags_are_recognised(names):
    assert are_span_tags(names.split())


@pytest.mark.parametrize(
    "names",
    [
        "",
        "O",
        "A B AB O",
        "b i o e s m",
        "B I X",
        "B I M O S",
        "H B E G I T S -",
        "shirt_S shirt_M shirt_L",
        "B-cell T-cell other",
        "e-mail other",
        "vitamin_B vitamin_E iron",
        "NN VBZ -LRB- . PRP$",
    ],
)
def test_names_that_only_resemble_span_tags_are_not_taken_for_them(names):
    assert not are_span_tags(names.split())
