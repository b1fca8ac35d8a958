from gspen.tables import table


def test_a_table_is_markdown_with_texts_to_the_left_and_figures_to_the_right():
    assert table(["", "part", "score"], [["unary", "a", "1"], ["東京", "", "0.25"]], left=2) == (
        "|       | part | score |\n"
        "|-------|------|-------|\n"
        "| unary | a    |     1 |\n"
        "| 東京  |      |  0.25 |"
    )


def test_cells_are_printed_as_they_are_on_any_terminal(monkeypatch):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    cells = ["[bold]a[/bold] [/b]", ":smile: 3.5 'b'", "long " * 100 + "end"]
    heading, _, row = table(cells, [cells]).split("\n")
    assert heading == row == f"| {' | '.join(cells)} |"
