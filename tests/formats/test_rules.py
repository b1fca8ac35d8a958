import pytest

import gspen
from gspen.errors import InputError
from gspen.formats import read_rules

RULES = [("implies", "hard rock", "007"), ("excludes", "NA", "é, è")]
NESTED = """<labels xmlns="http://mulan.sourceforge.net/labels">
<label name="a"><label name="b"><label name="c"/></label></label><label name="d"/></labels>"""


@pytest.mark.parametrize(
    "text",
    [
        'implies,hard rock,007\nexcludes,NA,"é, è"',
        '\ufeffRule,a,b\r\nIMPLIES , hard rock , 007\r\n\r\nExcludes, NA, "é, è"\r\n,,\r\n',
        "rule_type;from;to\nimplies;hard rock;007;\nexcludes;NA;é, è;\n",
        "sep=;\nimplies;hard rock;007\nexcludes;NA;é, è\n",
        "implies\thard rock\t007\nexcludes\tNA\té, è\n",
    ],
)
def test_rules_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "rules.csv").write_bytes(text.encode())
    assert read_rules(tmp_path / "rules.csv") == RULES


@pytest.mark.parametrize(
    "text",
    [
        'one_of,"a, b, c",d,e,f\nat_most,2,1,d,e\nimplies,d,e,f\nany_of,e,f',
        "One of;a, b, c;d;e;f\nAT-MOST;2.0;1;d;e\nimplies;d;e;f;\nany of;e;f;;\n",
        "kind\tlabels\none_of\ta, b, c\td\te\tf\nat_most\t2\t1\td\te\n"
        "implies\td\te\tf\nany_of\te\tf",
    ],
)
def test_rules_of_any_length_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "rules.csv").write_text(text)
    assert read_rules(tmp_path / "rules.csv") == [
        ("one_of", "a, b, c", "d", "e", "f"),
        ("at_most", 2, "1", "d", "e"),
        ("implies", "d", "e", "f"),
        ("any_of", "e", "f"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("implys,a,b\nimplies,a,c", "line 1: the row starts with 'implys'"),
        ("a,implies,b", "line 1: the row starts with 'a'"),
        ("implies,a,b\n\nexcludes,a", "line 3: the row names 1 label"),
        ("excludes,a,b,c", "line 1: the row names 3 label"),
        ("excludes,a,,c", "line 1: the row has an empty cell"),
        ('implies,a,b\nimplies,"a,b\nimplies,a,c', "line 2: a cell opens with a quote"),
        ("at_most,a,b", "line 1: k is 'a' and not a count"),
        ("at_most,-1,a,b", "line 1: k is '-1' and not a count"),
        ("at_most,2", "line 1: the row names 0 label"),
        ("one_of", "line 1: the row names 0 label"),
        ("rule,a,b\n", "holds no rules"),
        ("", "holds no rules"),
        ('<labels><label name="a"/></labels>', "gives no rules"),
        ("<labels>", "not valid XML"),
    ],
)
def test_a_bad_rules_file_is_refused_with_the_line(tmp_path, text, message):
    (tmp_path / "rules.csv").write_text(text)
    with pytest.raises(InputError, match=rf"rules\.csv.*{message}"):
        read_rules(tmp_path / "rules.csv")


def test_a_nested_label_implies_its_parent(tmp_path, arff):
    (tmp_path / "train.xml").write_text(NESTED)
    path = arff(["x numeric", *(f"{name} {{0,1}}" for name in "abcd")], "2,1,1,0,0")
    expected = [("implies", "b", "a"), ("implies", "c", "b")]
    assert read_rules(tmp_path / "train.xml") == gspen.read(path).rules == expected
    assert gspen.read(path, labels="a,b").rules == []
