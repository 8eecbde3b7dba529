"""Files as people save them."""

import errno
import gzip
import os

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import geolr_jax as geo
from geolr_jax.files import replacing, write_atomically
from geolr_jax.tables import kinds, sheets
from geolr_jax.tables.writing import as_csv

pytestmark = pytest.mark.quick

CLEAN = "dose,mass,site,ill\n1.5,20,Zürich,no\n2.25,-3,bern,yes\n0.5,4000,Zürich,no\n7.5,,bern,no\n"
COLUMNS = {"dose": [1.5, 2.25, 0.5], "mass": [20, -3, 4000], "site": ["Zürich", "bern", "Zürich"]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "and thousands points": GERMAN.replace("4000", "4.000"),
    "thousands commas": CLEAN.replace("4000", '"4,000"'),
    "thousands spaces": GERMAN.replace("4000", "4\u202f000,0").replace("-3", "\u22123"),
    "spaces": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("no\n", "no\r\n"),
    "no last line end": CLEAN.strip(),
    "title": "Who fell ill\n\n" + CLEAN,
    "title with a comma": "Who fell ill, and when\n\n" + GERMAN,
    "padded title": "ill,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("no\n", "no\n\n,,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
    "quotes after spaces": "\n".join(
        '"' + line.replace(",", '", "') + '"' for line in CLEAN.split()
    ),
    "letter case": CLEAN.replace("ill", "Ill").replace("4000,Zürich,no", "4000,ZÜRICH ,NO"),
    "row index": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.split())),
    **{mark: CLEAN.replace(",,", f",{mark},") for mark in ("NA", "?", "NULL", " n/a ")},
    **{name: CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.fixture
def read(tmp_path):
    def from_text(content, target="ill", **options):
        path = tmp_path / "a[1]*.csv"  # Not a pattern.
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return geo.read(path, target, **options)

    return from_text


def columns(table):
    return {name: values.tolist() for name, values in table.X.to_dict().items()}


def assert_clean(table):
    assert (columns(table), table.y.tolist()) == (COLUMNS, ["no", "yes", "no"])
    assert (table.rows_in_file, table.missing) == (4, {"mass": 1})
    assert (table.positive(), table.positive(" NO")) == ("yes", "no")


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_read_as_the_clean_file(read, name):
    assert_clean(read(VARIANTS[name]))


@pytest.mark.parametrize(
    "name", ["clean", "windows", "title", "empty rows", "NA", " n/a ", "decimal commas", "spaces"]
)
def test_a_large_file_reads_alike(read, name, monkeypatch):
    monkeypatch.setattr(sheets, "HEAD", 0)
    assert_clean(read(VARIANTS[name]))


def test_wide_files_and_cells_that_span_lines(read, monkeypatch):
    monkeypatch.setattr(sheets, "WIDE", 1)
    assert_clean(read(GERMAN))
    assert columns(read(CLEAN.replace("bern", '"be\nrn"')))["site"][1] == "be\nrn"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
def test_signs_that_several_encodings_could_hold(read, encoding):
    assert columns(read("x,ill\n€a,no\nŒ,yes\n€a,no\n".encode(encoding)))["x"] == ["€a", "Œ", "€a"]


def test_decimal_commas_in_every_cell(read):
    for text, target in (
        ("a;b;ill\n1,5;2,5;0,0\n3,5;4,5;1,0\n", "ill"),
        ("1,5;2,5;0\n3,5;4,5;1\n", "column2"),
    ):
        for separator in ";\t":
            table = read(text.replace(";", separator), target)
            assert list(columns(table).values()) == [[1.5, 3.5], [2.5, 4.5]]


def test_where_the_rows_begin(read):
    assert read("My data,,\nNA,5,no\n1,2,yes\n3,4,no\n", "column2").rows_in_file == 3
    assert read("Target,y\na,b,y\n1,2,0\n3,4,1\n", "y").rows_in_file == 2
    assert read("smoker,sex,y\n" + "y,f,n\nn,m,y\n" * 4, "y").rows_in_file == 8
    assert read("Title\r\n" + LONG).rows_in_file == 100_004


def test_a_missing_mark_that_is_a_number_and_codes_that_only_look_like_numbers(read):
    assert read(CLEAN.replace("4000", "-999.0"), na="-999").missing == {"mass": 2}
    table = read("z,ill\n1.1,no\n1.10,yes\n01,no\n1,yes\n", categorical="z")
    assert columns(table)["z"] == ["1.1", "1.10", "01", "1"]


def test_no_header(read):
    table = read(CLEAN.partition("\n")[2], "column3")
    assert columns(table) == {f"column{at}": values for at, values in enumerate(COLUMNS.values())}


def test_parquet_npz_and_libsvm(read, tmp_path):
    frame = pd.DataFrame(COLUMNS | {"ill": ["no", "yes", "no"]}).astype(
        {"site": object, "ill": object}
    )
    duckdb.from_df(frame).write_parquet(str(file := tmp_path / "table"))
    assert columns(read(file.read_bytes())) == COLUMNS
    X = frame[["dose", "mass"]].to_numpy()
    np.savez(
        file := tmp_path / "a.npz",
        X=X,
        site=COLUMNS["site"],
        ill=[0, 1, 0],
        feature_names=["dose", "mass"],
    )
    assert columns(read(file.read_bytes())) == COLUMNS
    table = read(gzip.compress(b"# A note\n+1 2:0.5 7:1e3\n-1\n-1 7:-2\n"), None)
    assert (table.X.names, table.y.tolist()) == (("2", "7"), [1, -1, -1])
    assert_array_equal(table.X.values.toarray(), [[0.5, 1000], [0, 0], [0, -2]])
    np.savez(file, ill=np.array([None, 1]))
    with pytest.raises(ValueError, match="could run code"):
        read(file.read_bytes())


def test_choosing_columns_whose_names_stay_text(read):
    name = "x'); DROP TABLE cells; --é"
    text = CLEAN.replace("dose", name)
    assert list(read(text, features=name.upper()).kinds) == [name]
    assert list(read(text, drop=[name, "site"], na="'); --").kinds) == ["mass"]
    table = read(CLEAN, categorical="mass", extras="dose", na="4000")
    assert (table.kinds["mass"], table.extras["dose"].tolist()) == ("category", [1.5, 2.25])


def test_identifiers_dates_and_free_text_are_left_out_and_named(read):
    rows = np.arange(60)
    frame = pd.DataFrame(
        {
            "x": np.sin(rows),
            "count": rows + 1,
            "PatientID": 7 * (rows // 2),
            "paid": 7 * rows,
            "body_mass_index": 15 + rows // 2,
            "name": [f"n{row}" for row in rows],
            "seen": [f"{row % 3 + 1}/2/2024" for row in rows],
            "day": [f"{row % 3 + 1} March 2024" for row in rows],
            "born": 19900101 + rows % 9,
            "start date": 45_000 + rows % 9,
            "remark": [f"it was seen {row % 25} times in all" for row in rows],
            "blank": "",
            "ill": rows % 2,
        }
    )
    table = read(text := frame.to_csv(index=False))
    assert list(table.kinds) == ["x", "paid", "body_mass_index"]
    assert list(table.left_out.values()) == ["an identifier"] * 3 + ["a date"] * 4 + [
        "free text",
        "empty",
    ]
    assert "remark (free text)" in " ".join(str(table).split())
    assert list(read(text, features=["count", "seen"], categorical="seen").kinds) == [
        "count",
        "seen",
    ]
    with pytest.raises(ValueError, match="'seen' is a date"):
        read(text, features="seen")


def test_a_column_that_begins_empty_and_labels_that_are_numbers(read):
    table = read("x,site,ill\n" + "1.5,,9\n" * 6000 + "2,b,10.0\n3,a,9\n")
    assert (columns(table)["site"], table.y.tolist(), table.positive()) == (
        ["b", "a"],
        [10, 9],
        10,
    )


def test_imputation_is_kept_with_the_fit(read):
    table = read(CLEAN + "3,5,,yes\n1,7,bern,yes\n", missing="keep")
    fit = geo.fit(table.X, table.y, l2=1, impute=True)
    filled = table.X.to_pandas().fillna({"mass": 7, "site": "bern"})
    assert_allclose(
        fit.predict_proba(table.X), geo.fit(filled, table.y, l2=1).predict_proba(filled)
    )
    assert_array_equal(fit.predict_proba(table.X.to_pandas()), fit.predict_proba(filled))


LONG = CLEAN + "1,2,bern,no\n" * 100_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("dose,ill\n", "no rows"),
        (CLEAN.replace("ill", "ills"), "no column 'ill'. Did you mean 'ills'"),
        (CLEAN.replace("mass", "ill"), "2 columns are named 'ill'"),
        (CLEAN.replace("mass", "dose"), "2 columns are named 'dose'"),
        (CLEAN.replace("-3", "heavy"), "'mass' looks numeric, but holds 'heavy' in data row 2"),
        (CLEAN.replace("-3", "inf"), "'mass' looks numeric, but holds 'inf'"),
        ("x,ill\n$1,no\n$2,yes\n", r"holds '\$1'"),
        (CLEAN.replace("-3,bern", '-3,"bern'), "quotes"),
        (CLEAN.replace("-3,bern", '-3,"5" wide"'), "quotes"),
        pytest.param(LONG + '1,2,"bern,no\n' + LONG, "Cannot read", id="late quote"),
        pytest.param(
            "x;ill\n" + "1;no\n" * 6000 + "1.200;yes\n",
            "'1.200' in data row 6,001",
            id="late point",
        ),
        ("x,ill\n" + "".join(f".,no\n.,no\n{x}.5,yes\n" for x in range(30)), "holds '.'"),
        (CLEAN.replace("yes", "yes,7"), "row 2 has more cells"),
        (CLEAN.replace("ill", "ill,").replace("yes", "yes,7"), "Column 5 has no name"),
        pytest.param(LONG + "1,2,bern,no,7\n", "row 100,005 has more cells", id="late cell"),
        pytest.param(LONG + "1,two,bern,no\n", "'two' in data row 100,005", id="late word"),
        pytest.param(
            LONG.replace("ü", "u").encode() + b"1,2,\xfc,no\n", "--encoding", id="late byte"
        ),
        (CLEAN.replace("4000", '"4,5"'), "two decimal marks"),
        ("x;ill\n1,200;no\n5;yes\n", "--decimal"),
        ("x;ill\n1.200;no\n5;yes\n", "--decimal"),
        ("x,z,ill\n1,,no\n,2,yes\n,3,no\n", "Every row lacks a value, most often in 'x'"),
        pytest.param(gzip.compress(CLEAN.encode())[:-9], "damaged", id="cut gzip"),
        (b"PAR1 and no more", "Cannot read"),
        pytest.param(
            "x," * 30_001 + "ill\n" + "1," * 30_001 + "no\n", "the limit is 30,000", id="wide"
        ),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read, monkeypatch):
    for mark, value in ((",", 1.2), (".", 1200)):
        assert columns(read("x;ill\n1,200;no\n5;yes\n", decimal=mark))["x"] == [value, 5]
    monkeypatch.setattr(kinds, "MOST_LEVELS", 1)
    with pytest.raises(ValueError, match="'site' has 2 levels; the limit is 1"):
        read(CLEAN)


def test_formulas_stay_text_in_a_spreadsheet():
    table = {"=a": ["=1+1", " @x", "-2"], "value": np.array([-2, np.nan, 1])}
    assert as_csv(table) == "'=a,value\n'=1+1,-2.0\n' @x,\n-2,1.0\n"


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_a_failed_write_leaves_the_old_file(tmp_path, failure, monkeypatch):
    def fail(_):
        raise failure

    (path := tmp_path / "table.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)), replacing(path) as stream:
        stream.write(b"new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_replaced_file_keeps_its_link_and_its_privacy(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    write_atomically(link, b"new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_column_of_shares(tmp_path, stream):
    (path := tmp_path / "a.csv").write_text("dose;share\n1;0,35\n2;\n3;1\n")
    table = geo.read(path, "share", soft=True, stream=stream)
    assert_allclose(table.y.shares, [[0.65, 0.35], [0, 1]])
    assert (table.rows_used, table.missing) == (2, {"share": 1})
    for cell in ("35%", "35", "-0,1"):
        path.write_text(f"dose;share\n1;0\n2;{cell}\n")
        with pytest.raises(ValueError, match=f"from 0 to 1, but holds '{cell}' in data row 2"):
            geo.read(path, "share", soft=True, stream=stream)
