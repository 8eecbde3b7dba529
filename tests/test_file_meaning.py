"""Reading and scoring a file keep what its cells mean, and every row."""

import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file
from support import simulate

import geolr_jax as geo
from geolr_jax.inputs.columns import table_columns
from geolr_jax.tables import libsvm, sheets

N = 120
X, Y = simulate(N, 3)
ROWS = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})
LONG = 10**18


def cycle(*values):
    return [values[row % len(values)] for row in range(N)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["small", "large", "streamed", "split"])
def read(request, monkeypatch):
    """Reads a frame's CSV in each way. When split, its files differ in the last column's cells."""
    if request.param != "small":
        monkeypatch.setattr(sheets, "HEAD", 0)

    def from_csv(frame, target="y", **options):
        parts = [frame]
        if request.param == "split":
            is_first = frame.iloc[:, -1] == frame.iloc[1, -1]
            parts = [frame[is_first], frame[~is_first]]
        for at, part in enumerate(parts):
            part.to_csv(f"{at}.csv", index=False)
        files = [f"{at}.csv" for at in range(len(parts))]
        return geo.read(files, target, stream=request.param == "streamed", **options)

    return from_csv


def levels(table, name="c"):
    return list(table.X.columns[name].order)


def fitted(table, **options):
    return geo.fit(table.X, table.y, l2=0.1, **options)


def assert_scores(fit, file, rows, **options):
    found = geo.predict_file(fit, file, **options)["probability"]
    assert_allclose(found, fit.predict_proba(rows)[:, 1], rtol=1e-12)


@pytest.mark.parametrize(
    "cells",
    [
        ["AA", "Aa", "aa"],
        ["AABB", "AaBb", "aabb"],
        ["EU", "NA", "AS"],
        ["EU", "NA", "APAC", "LATAM"],
        ["NA", "EMEA", "APAC", "Japan"],
        ["Na", "K", "P", "S", "Mg"],
        ["C", "C++", "C#"],
        ["A+", "A-", "A"],
        ["v1.5", "v15"],
        ["m²", "m2"],
        ["18_24", "25_34"],
    ],
    ids="/".join,
)
def test_levels_that_differ_on_purpose_stay_apart(read, cells):
    table = read(ROWS.assign(c=cycle(*cells)))
    assert (set(levels(table)), table.rows_used) == (set(cells), N)


@pytest.mark.parametrize(
    ("cells", "expected", "dropped"),
    [
        (["Leeds"] * 9 + ["leeds", "Leeds.", "Ｌｅｅｄｓ", "York"], ["Leeds", "York"], 0),
        (["Yes", "yes", "YES", "No", "no", "NO"], ["No", "Yes"], 0),
        (["a", "B", "b "], ["a", "B"], 0),
        (["M", "m", "F", "f"], ["F", "M"], 0),
        (["NY"] * 59 + ["ny"] + ["CA"] * 60, ["CA", "NY"], 0),
        (["M", "m", "F", "f", "X"], ["F", "M", "X"], 0),
        (["iPhone"] * 117 + ["Iphone", "IPhone", "iphone"], ["iPhone"], 0),
        (["AA"] * 59 + ["Aa"] + ["DL"] * 60, ["AA", "DL"], 0),
        (["A (UK)"] * 4 + ["A (UK).", "B", "B", "B", "B。", "B ."], ["A (UK)", "B"], 0),
        (["NA"] * 8 + ["NA.", "EU"], ["EU", "NA"], 0),
        (["I", "II", "NA", "IV"], ["I", "II", "IV"], 30),
        (["male", "NA", "female"], ["female", "male"], 40),
        (["YES", "NA", "NO"], ["NO", "YES"], 40),
        (["A", "NA", "B"], ["A", "B"], 40),
        (["AG", "NA", "GG"], ["AG", "GG"], 40),
        (["EU", "N/A", "AS"], ["AS", "EU"], 40),
    ],
)
def test_slips_merge_and_na_among_words_is_missing(read, cells, expected, dropped):
    table = read(ROWS.assign(c=cycle(*cells)))
    assert [level.title() for level in levels(table)] == [level.title() for level in expected]
    assert table.rows_used == N - dropped


def test_labels_groups_and_numbers_beside_the_code_na(read):
    gaps = ROWS.a.astype(object).where(ROWS.index > 5, "NA")
    frame = ROWS.assign(a=gaps, g=cycle("AA", "Aa", "aa"), y=cycle("EU", "NA"))
    table = read(frame[["a", "g", "y"]], extras="g")
    assert (table.labels, table.missing) == (["EU", "NA"], {"a": 6})
    assert set(table.extras["g"]) == {"AA", "Aa", "aa"}
    assert set(read(ROWS.assign(g=cycle("1", "01"), c="k"), extras="g").extras["g"]) == {"1", "01"}


def test_what_the_data_cannot_tell_is_refused_until_an_option_settles_it(read):
    frame = ROWS.assign(c=cycle("mW", "MW", "kW"))
    with pytest.raises(ValueError, match=r"'c' has '.W', '.W'.*--ignore-case.*--verbatim"):
        read(frame)
    assert levels(read(frame, verbatim="c")) == ["kW", "MW", "mW"]
    assert len(levels(read(frame, ignore_case="c"))) == 2
    assert "c" not in read(frame, drop="c").kinds
    frame = ROWS.assign(c=cycle("AD", "NA", "HC"))
    with pytest.raises(ValueError, match=r"'c', 'NA'.*--na NA.*--verbatim"):
        read(frame)
    assert (read(frame, verbatim="c").rows_used, read(frame, na="NA").rows_used) == (N, 80)
    with pytest.raises(ValueError, match="no column 'd'"):
        read(frame, verbatim="d")


@pytest.mark.parametrize(
    "cells",
    [
        ["NO", "NA", "SE", "DE", "Other"],
        ["ON", "NO", "MS", "BC", "NA"],
        ["T", "t"],
        ["AABB", "aabb"],
        ["AA"] * 29 + ["aa"],
        ["Mbps", "MBps"],
        ["Cal", "cal"],
    ],
    ids=lambda cells: "/".join(cells[-2:]),
)
def test_codes_that_could_mean_either_are_refused(read, cells):
    with pytest.raises(ValueError, match=r"'c'.*--verbatim"):
        read(ROWS.assign(c=cycle(*cells)))


def test_a_model_without_the_level_na_takes_it_as_missing_and_keeps_units_apart():
    frame = ROWS[["a"]].assign(state=cycle("CA", "NY", "NY"), unit=cycle("mW", "W"))
    fit = geo.fit(frame, Y, impute=True)
    frame.assign(state="NA").to_csv("t.csv", index=False)
    assert_scores(fit, "t.csv", frame.assign(state="NY"))
    frame.assign(unit="MW").to_csv("t.csv", index=False)
    assert set(geo.predict_file(fit, "t.csv")["note"]) == {"unseen level of unit"}


def test_a_folder_has_the_columns_and_levels_of_all_its_files():
    frame = ROWS.assign(c=cycle("01", "1", "02"), flag=cycle(True, False))
    frame.to_parquet("parts", partition_cols=["c", "flag"])
    assert levels(geo.read("parts", "y")) == ["01", "02", "1"]
    fit = geo.fit(frame[["a", "flag"]], Y)
    found = geo.predict_file(fit, "parts")["probability"]
    assert_allclose(np.sort(found), np.sort(fit.predict_proba(frame)[:, 1]))
    os.mkdir("files")
    ROWS.assign(c=None).to_parquet("files/0.parquet")
    ROWS.assign(c=cycle("1", "2"), later=X[:, 2]).to_parquet("files/1.parquet")
    table = geo.read("files", "y", missing="keep")
    assert (levels(table), table.missing) == (["1", "2"], {"c": N, "later": N})


def test_booleans_and_dates_match_their_own_csv():
    days = pd.to_datetime(cycle("2024-01-01", "2024-02-01", "2024-03-01"))
    frame = ROWS[["a"]].assign(flag=cycle(True, False), day=pd.Categorical(days))
    frame.assign(y=Y).to_csv("t.csv", index=False)
    fit = geo.fit(frame, Y)
    assert_scores(fit, "t.csv", frame)
    for rows in (geo.read("t.csv", "y", categorical="day").X, frame.astype({"flag": str})):
        assert_allclose(fit.predict_proba(rows), fit.predict_proba(frame))


def test_libsvm_for_columns_that_are_named_by_other_numbers():
    dump_svmlight_file(X, Y, "t.svm")
    assert_scores(geo.fit(pd.DataFrame(X, columns=[2019, 2020, 2021]), Y), "t.svm", X)
    dump_svmlight_file(np.c_[0 * Y, X], Y, "t.svm")
    assert_scores(fitted(geo.read("t.svm")), "t.svm", X, zero_based=True)


@pytest.mark.parametrize("cell", ["18_24", "1.5_0", "0x10", "+-1"])
def test_what_only_a_parser_takes_for_a_number(read, cell):
    with pytest.raises(ValueError, match="looks numeric") as refusal:
        read(ROWS.assign(c=[*X[1:, 2], cell]))
    assert cell in str(refusal.value)


def test_long_integers_in_text_stay_apart(read):
    codes = cycle(1, LONG, LONG + 1, "")
    table = read(ROWS.assign(y=cycle(LONG, LONG + 1, LONG), g=codes, c=codes), extras="g")
    assert (table.labels, table.kinds["c"]) == ([LONG, LONG + 1], "number")
    assert set(table.extras["g"].tolist()) == {1, LONG, LONG + 1}
    assert fitted(table, categorical="c").encoding.levels[2] == (1, LONG, LONG + 1)
    assert levels(read(ROWS.assign(c=codes), categorical="c")) == [1, LONG, LONG + 1]


def test_a_later_file_is_scored_by_the_models_own_levels():
    frame = ROWS[["a"]].assign(g=cycle("AA", "Aa", "aa"), r=cycle("EU", "NA", "AS", "AS"))
    fit = geo.fit(frame.assign(t=cycle("Leeds", "York")), Y, l2=0.1)

    def scored(row, **options):
        with open("new.csv", "w", encoding="utf-8") as file:
            file.write(f"a,g,r,t\n0.5,{row}\n")
        found = geo.predict_file(fit, "new.csv", **options)
        return found["note"][0] or found["probability"][0]

    expected = fit.predict_proba(pd.DataFrame({"a": [0.5], "g": "aa", "r": "NA", "t": "Leeds"}))
    assert scored("aa,NA,Leeds") == scored("aa.,NA, ＬＥＥＤＳ.") == pytest.approx(expected[0, 1])
    assert (scored("aA,NA,Leeds"), scored("aa,NA,NA")) == ("unseen level of g", "missing t")
    assert scored("aa,NA,leeds", verbatim="t") == "unseen level of t"


@pytest.mark.parametrize("unseen", ["error", "reference"])
def test_a_level_matches_itself_in_every_type(unseen):
    flag = np.array(cycle(True, False, False))
    forms = [flag, flag.astype(int), flag.astype(float), flag.astype(str), np.where(flag, "1", "0")]
    for learnt in forms:
        fit = geo.fit(rows := ROWS[["a"]].assign(c=learnt), Y, categorical="c", unseen=unseen)
        for given in forms:
            (frame := ROWS.assign(c=given)).to_csv("t.csv", index=False)
            frame.to_parquet("t.parquet")
            assert_scores(fit, "t.csv", rows)
            assert_scores(fit, "t.parquet", rows)


TYPED = ROWS.assign(
    A=X[:, 2],
    region=cycle("EU", "NA", "", "eu", " EU"),
    zip=cycle("02139", "2139", "10001"),
    month=cycle("2024-01", "2024-02"),
    flag=cycle(True, False, False, False, True, True, False),
    ward=pd.Categorical(cycle(3, 7, 10, 4, 7, 3, 10)),
    size=pd.Categorical(cycle("high", "low", "low", "mid"), ["low", "mid", "none", "high"], True),
).set_index(pd.Index(np.where(Y, "case", "control"), name="who"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("folders", [None, ["ward", "month"]])
def test_parquet_means_what_its_frame_does(stream, folders):
    TYPED.to_parquet("t", partition_cols=folders, row_group_size=7)
    frame = pd.read_parquet("t").astype({"ward": "category"})
    fit, expected = fitted(geo.read("t", "y", stream=stream)), frame.drop(columns="y")
    alike = geo.fit(expected, frame.y, l2=0.1)
    assert (fit.feature_names, fit.encoding) == (alike.feature_names, alike.encoding)
    assert_allclose(fit.coef, alike.coef, atol=1e-8)
    assert_scores(alike, "t", expected)
    assert_array_equal(geo.predict_file(alike, "t", id="who")["who"], frame.index)


def test_an_index_is_no_feature_but_can_be_named():
    ROWS.set_index(pd.RangeIndex(5, 5 + N, name="n")).to_parquet("t.parquet")
    table = geo.read("t.parquet", "y", extras="n")
    assert (list(table.kinds), table.extras["n"][-1]) == (["a", "b"], 4 + N)
    fit = geo.fit(X[:, :2], Y)
    TYPED[["a", "b"]].to_parquet("t.parquet")
    assert_scores(fit, "t.parquet", X[:, :2])


def test_names_that_differ_by_case_are_not_taken_for_each_other():
    TYPED[["a"]].to_parquet("t.parquet")
    with pytest.raises(ValueError, match="no column 'A'"):
        geo.predict_file(geo.fit(TYPED[["a", "A"]], Y), "t.parquet")


@pytest.mark.parametrize("stream", [False, True])
def test_polars_enums_folders_and_an_ordered_target(stream):
    order = ["low", "mid", "high"]
    frame = pl.DataFrame({"a": X[:, 0], "k": cycle(1, 2), "c": sorted(cycle(*order))})
    frame = frame.with_columns(y=pl.Series(np.where(Y, "high", "low")))
    frame = frame.cast({"c": pl.Enum(order), "y": pl.Enum(order)})
    frame.write_parquet("t", partition_by="k", row_group_size=7)
    table = geo.read("t", "y", stream=stream)
    assert (levels(table), table.labels, table.positive()) == (order, ["low", "high"], "high")
    assert fitted(table).classes.tolist() == ["low", "high"]


def test_files_must_agree_on_an_order():
    for name, order in (("1", ["p", "q"]), ("2", ["q", "r", "p"]), ("3", ["q", "p"])):
        ROWS.assign(c=pd.Categorical(cycle(*order), order, True)).to_parquet(name)
    assert levels(geo.read(["3", "2"], "y")) == ["q", "r", "p"]
    with pytest.raises(ValueError, match="'c' has the order"):
        geo.read(["1", "2"], "y")


def test_parquet_and_text_files_join():
    frame = TYPED[["a", "flag", "ward", "size"]].assign(y=Y == 1)
    frame.to_parquet("t.parquet")
    frame.to_csv("t.csv", index=False)
    table = geo.read(["t.csv", "t.parquet"], "y")
    assert (levels(table, "ward"), table.labels) == ([3, 4, 7, 10], [False, True])
    for column in table.X.to_dict().values():
        assert_array_equal(column[:N], column[N:])


def test_dates_lists_and_numbers_as_text_in_parquet():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(cycle(0, 1), "D")
    frame = ROWS.assign(day=days, tags=cycle([1], [2, 3]), name=[f"n{row}" for row in range(N)])
    frame.to_parquet("t.parquet")
    assert list(geo.read("t.parquet", "y").left_out) == ["day", "tags", "name"]
    assert len(set(geo.read("t.parquet", "y", extras="day").extras["day"])) == 2
    ROWS.astype({"b": str}).to_parquet("t.parquet")
    with pytest.raises(ValueError, match="'b' holds numbers as text"):
        geo.read("t.parquet", "y")
    assert_scores(geo.fit(ROWS[["a", "b"]], Y), "t.parquet", ROWS)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("first", [LONG, 2**63])
def test_long_integers_in_typed_files(stream, first):
    codes = pa.array(cycle(first, first + 1, 5, None), pa.uint64())
    labels = np.uint64(first) + Y.astype(np.uint64)
    pq.write_table(pa.table({"a": X[:, 0], "c": codes, "g": codes, "y": labels}), "t.parquet")
    table = geo.read("t.parquet", "y", categorical="c", extras="g", stream=stream)
    assert (levels(table), table.labels) == ([5, first, first + 1], [first, first + 1])
    assert table.extras["g"][:3].tolist() == [first, first + 1, 5]
    found = geo.predict_file(fit := fitted(table), "t.parquet", id="g")
    assert found["g"][:4].tolist() == [str(first), str(first + 1), "5", ""]
    assert_allclose(found["probability"][found["note"] == ""], fit.predict_proba(table.X)[:, 1])
    np.savez("t.npz", a=X[:, 0], c=cycle("NA", "01", "1", "a", "A"), y=labels)
    table = geo.read("t.npz", "y", stream=stream)
    assert (levels(table), table.labels) == (["01", "1", "A", "NA", "a"], [first, first + 1])


def test_frames_keep_long_integers_with_gaps_and_an_arrow_order():
    codes = [LONG, LONG + 1, None]
    size = pa.DictionaryArray.from_arrays([1, 1, 0], ["low", "high"], ordered=True)
    table = pa.table({"code": codes, "size": size})
    by_arrow = table.to_pandas(types_mapper=pd.ArrowDtype)
    nullable = pd.DataFrame({"code": pd.array(codes, "Int64")})
    for frame in (table, by_arrow, nullable, pl.DataFrame({"code": codes})):
        column = table_columns(frame, ["code"])["code"]
        assert (column.values.tolist(), np.isnan(column.numbers()[2])) == (codes, True)
    for frame in (table, by_arrow):
        assert table_columns(frame, None)["size"].order == ("low", "high")


HEADED = "a,site,y\n" + "".join(f"{row}.5,s{row % 3},{row % 2}\n" for row in range(60))


@pytest.mark.parametrize("how", ["small", "large", "streamed"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(HEADED + "1,s,1" + "0" * 40_000_000 + "\n", "too long", id="long"),
        pytest.param(HEADED + '1,"s,1\n2,s,0\n3,s",1\n', "quote in data row 61", id="two quotes"),
        pytest.param(HEADED + '1,s,"1\n2,s,0\n', "quote", id="one quote"),
        pytest.param("1.5,s1,0\n2.5,s2,1\n" + HEADED, "above the header", id="above"),
        pytest.param(HEADED + "#1,s,1\n", "'#1'", id="comment"),
    ],
)
def test_no_row_vanishes(text, message, how, monkeypatch, tmp_path):
    if how != "small":
        monkeypatch.setattr(sheets, "HEAD", 0)
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message) as refusal:
        geo.read("t.csv", "y", features="a", stream=how == "streamed")
    assert len(str(refusal.value)) < 400


def test_rows_that_are_kept_or_counted(tmp_path):
    def table(text, target="y"):
        (tmp_path / "t.csv").write_text(text)
        return geo.read("t.csv", target)

    assert table(HEADED + '1,"one, two\nthree, four",1\n2,s\0,0\n3,#s,1\n').rows_used == 63
    assert "Title rows skipped: 1." in str(table("A title\n\n" + HEADED))
    assert table(",,no\n" + "1,2,no\n3,4,yes\n" * 3, "column2").rows_in_file == 7


def test_a_message_quotes_one_line_of_a_long_cell(tmp_path):
    for text in (HEADED + "x" * 10**6 + ",s,1\n", "x" * 10**6 + ",b\n1,2\n", "1 1:2 " + "x" * 9999):
        (tmp_path / "t.csv").write_text(text)
        with pytest.raises(ValueError, match=r"^.{20,400}$"):
            geo.read("t.csv", "y")


def test_a_row_counter_with_gaps_but_not_a_sorted_measurement(read):
    frame = ROWS.assign(
        n=np.delete(np.arange(1, N + 31), np.s_[::5]),
        age=np.sort(np.arange(N) // 2 + 18),
        mass=40 + np.cumsum(cycle(1, 2, 1, 3)),
        dose=2 * np.arange(N),
        c=["p"] * 60 + ["q"] * 60,
    )
    assert read(frame).left_out == {"n": "an identifier"}


def test_one_class_after_dropping_rows(read):
    frame = ROWS.assign(b=ROWS.b.where(Y == 1))
    with pytest.raises(ValueError, match=r"one class, 1, after dropping.*'b'"):
        read(frame)
    assert read(frame, missing="keep").rows_used == N


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize("source", ["array", "frame", "imputed", "zero-based", "one-based"])
def test_libsvm_is_scored_by_the_right_columns(source, zero_based, monkeypatch):
    rows = X.copy()
    rows[:100, 0] = rows[:100, 2] = 0  # Only the last chunk tells the base.
    if source.endswith("based"):
        dump_svmlight_file(X, Y, "old.svm", zero_based=source == "zero-based")
        fit = fitted(geo.read("old.svm"))
    else:
        given = pd.DataFrame(X, columns=list("pqr")) if source == "frame" else X
        fit = geo.fit(given, Y, impute=source == "imputed")
    monkeypatch.setattr(libsvm, "CHUNK_BYTES", 999)
    dump_svmlight_file(rows, Y, "t.svm", zero_based=zero_based)
    assert_scores(fit, "t.svm", rows)
    dump_svmlight_file(rows[:100], Y[:100], "t.svm", zero_based=zero_based)
    assert_scores(fit, "t.svm", rows[:100], zero_based=zero_based)
    if not source.endswith("based"):
        with pytest.raises(ValueError, match="--zero-based or --one-based"):
            geo.predict_file(fit, "t.svm")
        dump_svmlight_file(np.hstack([X, X]), Y, "t.svm", zero_based=zero_based)
        with pytest.raises(ValueError, match="model's 3 columns"):
            geo.predict_file(fit, "t.svm")
