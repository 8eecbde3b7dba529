"""Files as people save them."""

import gzip

import pytest

from geolr_jax.files import write_atomically
from geolr_jax.tables.reading import read_table
from geolr_jax.tables.writing import as_csv

CLEAN = "dose,mass,ill\n1.5,20,no\n2.25,-3,yes\n0.5,4000,no\n"
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("no\n", "no\r\n"),
    "title": "Who fell ill\n\n" + CLEAN,
    "padded title": "ill,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("no\n", "no\n\n,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
    "letter case": CLEAN.replace("ill", "Ill").replace("4000,no", "4000,NO"),
    "row index": ",dose,mass,ill\n0,1.5,20,no\n1,2.25,-3,yes\n2,0.5,4000,no\n",
}


def read(tmp_path, text, *arguments, **options):
    (path := tmp_path / "data.csv").write_bytes(text.encode(options.get("encoding", "utf-8")))
    return read_table(path, *arguments or ["ill"], **options)


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_read_as_the_clean_file(tmp_path, name):
    table = read(tmp_path, VARIANTS[name])
    assert table.features.names == ("dose", "mass")
    assert table.features.values.tolist() == [[1.5, 20], [2.25, -3], [0.5, 4000]]
    assert table.labels.tolist() == ["no", "yes", "no"]
    assert (table.positive(None), table.positive(" NO")) == ("yes", "no")


def test_gzip_and_a_name_that_looks_like_a_pattern(tmp_path):
    (tmp_path / "a1.csv.gz").write_bytes(gzip.compress(b"x,ill\n1,no\n"))
    (path := tmp_path / "a[1].csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert read_table(path, "ill").features.values.shape == (3, 2)


def test_choosing_columns_whose_names_stay_text(tmp_path):
    name = "x'); DROP TABLE cells; --é"
    text = CLEAN.replace("dose", name)
    assert read(tmp_path, text, "ill", [name], encoding="latin-1").features.names == (name,)
    assert read(tmp_path, text, "ill", drop=[name]).features.names == ("mass",)


def test_another_encoding_is_named(tmp_path):
    (path := tmp_path / "data.csv").write_bytes(CLEAN.encode("utf-16"))
    with pytest.raises(ValueError, match="Pass --encoding"):
        read_table(path, "ill")
    assert read_table(path, "ill", encoding="utf-16").features.names == ("dose", "mass")


def test_numeric_labels_are_compared_as_numbers(tmp_path):
    table = read(tmp_path, "x,ill\n1,9\n2,10.0\n3,10\n")
    assert table.labels.tolist() == [9, 10, 10]
    assert table.positive(None) == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("dose,ill\n", "no rows"),
        (CLEAN.replace("ill", "ills"), "no column 'ill'. Did you mean 'ills'"),
        (CLEAN.replace("mass", "ill"), "2 columns are named 'ill'"),
        (CLEAN.replace("-3", "heavy"), "'mass' is not numeric: it holds 'heavy' in data row 2"),
        (CLEAN.replace("-3", "inf"), "'mass' is not numeric: it holds 'inf'"),
        (CLEAN.replace("-3", "NA"), "'mass' has a missing value: 'NA' in data row 2"),
        (CLEAN.replace(",yes", ""), "'ill' has a missing value"),
        (CLEAN.replace("yes", "yes,7"), "Column 4 has no name"),
        pytest.param(CLEAN + "1,2,no\n" * 30_000 + "1,2,no,7\n", "Line: 30005", id="late"),
        (CLEAN.replace("4000", '"4,000"'), "'4,000'.*but column 'dose' holds '1.5'"),
        ("x;ill\n1,200;no\n5;yes\n", "decimal or a thousands mark"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_formulas_stay_text_in_a_spreadsheet():
    assert as_csv({"loss": ["=1+1"], "value": [-2.0]}) == "loss,value\n'=1+1,-2.0\n"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "table.csv").write_text("old")
    with pytest.raises(TypeError):
        write_atomically(path, None)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
