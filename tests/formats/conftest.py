import pytest


@pytest.fixture
def arff(tmp_path):
    """Write an ARFF file. With n attributes, the first row is on line n + 3."""

    def write(attributes, *rows, relation="r", name="train.arff"):
        header = [f"@relation {relation}", *(f"@attribute {a}" for a in attributes), "@data"]
        path = tmp_path / name
        path.write_text("\n".join([*header, *rows, ""]), encoding="utf-8")
        return path

    return write


@pytest.fixture
def xml(tmp_path):
    """Write a Mulan XML file."""

    def write(name, *labels):
        elements = "".join(f'<label name="{label}"/>' for label in labels)
        path = tmp_path / name
        path.write_text(f'<labels xmlns="http://mulan.sourceforge.net/labels">{elements}</labels>')
        return path

    return write
