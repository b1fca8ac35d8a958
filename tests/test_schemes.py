import itertools
import re

import pytest

from gspen.schemes import SCHEMES, legal_moves

GRAMMARS = {
    "BIO": "(O|Bx(Ix)*|By(Iy)*)*",
    "BIOES": "(O|Sx|Sy|Bx(Ix)*Ex|By(Iy)*Ey)*",
    "IOB1": "(O|Ix(Ix|Bx)*|Iy(Iy|By)*)*",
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
