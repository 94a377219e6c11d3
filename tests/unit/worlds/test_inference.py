import csv
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from python_calamine import CalamineWorkbook

import laminae
from laminae import MISSING_BIT, GenerativeLayer, LogProbability
from laminae._storage.archive import read_archive, write_archive
from laminae_plugins.worlds.tables.output import Column, TableWriter

MEANS = np.array([0.9, 0.2, 0.6])
ROWS = [
    ["zip", "c", "note", "a", "b"],
    ["007", "1", ' say "hi", twice\nplease', "1", "0"],
    ["010", "0", "=1+1", "0", "1"],
    ["-5", "0", "NA", "1", "1"],
]
PATTERNS = np.array([[1, 0, 1], [0, 1, 0], [1, 1, 0]])
SCORES = np.log(np.where(PATTERNS, MEANS, 1 - MEANS)).sum(axis=1)
DENSITY = "task=density layer=imputing_bits world=pattern_file world.train=train.csv"


class FixedBits(GenerativeLayer):
    """Independent bits with the probabilities `MEANS`."""

    learned = ()

    def fit(self, examples):
        pass

    def encode(self, patterns):
        return patterns[:, :2] / 2

    def sample(self, count, rng):
        return rng.random((count, 3)) < MEANS

    def score(self, patterns, samples, rng):
        probabilities = np.where(patterns == MISSING_BIT, 1, np.where(patterns, MEANS, 1 - MEANS))
        return LogProbability(np.log(probabilities).sum(axis=1))


class ImputingBits(FixedBits):
    accepts_missing = True

    def predict_missing(self, patterns, samples, rng):
        return np.tile(MEANS, (len(patterns), 1))


def write_csv(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


@pytest.fixture(autouse=True)
def _register_layers(_isolate_test):
    laminae.register("fixed_bits", FixedBits)
    laminae.register("imputing_bits", ImputingBits)
    write_csv("rows.csv", ROWS)


@pytest.fixture
def train(run):
    """Return a function that trains on `rows`, and saves the layer as layer.npz."""

    def train(rows=(["a", "b", "c"], *PATTERNS), overrides=""):
        write_csv("train.csv", rows)
        results = run(f"{DENSITY} save=true {overrides}")
        (results.output / results[0]["layer_file"]).copy("layer.npz")

    return train


def test_score_matches_columns_by_name_and_copies_the_others(train, cli):
    train()
    laminae.save(laminae.load("layer.npz"), "copy.npz")
    assert cli("score copy.npz rows.csv --output scores.csv --samples 5 --seed 3").returncode == 0
    header, *rows = read_csv("scores.csv")
    assert header == [*ROWS[0], "log_probability"]
    assert [row[:-1] for row in rows] == [ROWS[1], ["010", "0", "'=1+1", "0", "1"], ROWS[3]]
    assert [float(row[-1]) for row in rows] == pytest.approx(SCORES)
    assert "already has a column" in cli("score layer.npz scores.csv").stderr


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.parquet", pd.read_parquet),
        ("a.json", lambda path: pd.DataFrame(json.loads(Path(path).read_text()))),
        ("a.jsonl.gz", lambda path: pd.read_json(path, lines=True, dtype=False)),
    ],
)
def test_typed_output_keeps_text_and_has_numeric_data(train, cli, name, read):
    train()
    assert cli(f"score layer.npz rows.csv --output {name}").returncode == 0
    frame = read(name)
    assert frame[["zip", "note"]].to_numpy().tolist() == [[row[0], row[2]] for row in ROWS[1:]]
    assert frame[["a", "b", "c"]].to_numpy().tolist() == PATTERNS.tolist()
    assert frame["log_probability"].tolist() == pytest.approx(SCORES)


def test_parquet_columns_keep_their_types(train, cli):
    train()
    frame = pd.DataFrame(PATTERNS.astype(bool), columns=list("abc")).assign(
        time=pd.date_range("2020", periods=3, tz="UTC"),
        kind=pd.Categorical(list("xyx")),
        count=np.int8([1, 2, 3]),
    )
    frame.to_parquet("in.parquet")
    assert cli("impute layer.npz in.parquet --output out.parquet").returncode == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame)


def test_encode_replaces_the_data_columns(train, cli):
    train()
    assert cli("encode layer.npz rows.csv --output codes.csv").returncode == 0
    header, *rows = read_csv("codes.csv")
    assert (header, rows[2]) == (["zip", "note", "code_0", "code_1"], ["-5", "NA", "0.5", "0.5"])
    assert cli("encode layer.npz rows.csv --output codes.npy").returncode == 0
    assert np.array_equal(np.load("codes.npy"), PATTERNS[:, :2] / 2)


def test_impute_fills_gaps_in_each_column_spelling(train, cli):
    train()
    Path("gaps.csv").write_text("b,id,a,c\nYes,01,,0\n,,,\nNA,03,0,?\n")
    assert cli("impute layer.npz gaps.csv").stdout == "b,id,a,c\nYes,01,1,0\nNo,,1,1\nNo,03,0,1\n"
    lines = cli("impute layer.npz gaps.csv --probabilities").stdout.splitlines()
    assert lines[1:3] == ["1.0,01,0.9,0.0", "0.2,,0.9,0.6"]
    scores = cli("score layer.npz gaps.csv").stdout.splitlines()
    assert float(scores[2].split(",")[-1]) == pytest.approx(np.log(0.1))
    assert "line 2, column 3: a value is missing" in cli("encode layer.npz gaps.csv").stderr


def test_sample_has_the_training_names_and_follows_the_seed(train, cli):
    train()
    first, repeated, other = (
        cli(f"sample layer.npz --count 50 --seed {seed}").stdout for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert cli("sample layer.npz --count 4000 --output a.tsv").returncode == 0
    means = pd.read_csv("a.tsv", sep="\t").mean().to_dict()
    assert means == pytest.approx(dict(zip("abc", MEANS, strict=True)), abs=0.03)


def test_saved_binarization_and_layout_apply_to_new_rows(train, cli):
    train(
        np.column_stack([PATTERNS * 200, [4, 5, 6]]),
        "world.binarise=threshold world.label_column=-1",
    )
    write_csv("dim.csv", np.column_stack([PATTERNS * 20 + 90, [9, 9, 9]]))
    np.save("bits.npy", PATTERNS)
    for arguments in ("dim.csv", "bits.npy --values=bits"):
        assert cli(f"score layer.npz {arguments} --output scores.npy").returncode == 0
        assert np.load("scores.npy")[:, 0] == pytest.approx(SCORES)


def test_sampled_binarization_of_a_row_is_independent_of_its_position(train, cli):
    grey = np.random.default_rng(0).integers(0, 256, (30, 3))
    train(grey, "world.binarise=sample")
    write_csv("reversed.csv", grey[::-1])
    forward, backward = (
        cli(f"score layer.npz {name}.csv").stdout.splitlines()[1:] for name in ("train", "reversed")
    )
    assert len(forward) == 30
    assert forward == backward[::-1]


def test_layer_without_a_schema_takes_columns_by_position(cli):
    laminae.save(laminae.build("layer/fixed_bits", width=3), "plain.npz")
    assert "expected 3, as in training" in cli("score plain.npz rows.csv").stderr
    assert cli("score plain.npz rows.csv --drop-columns zip 2 -o a.npy").returncode == 0
    expected = np.log(np.where(PATTERNS[:, [2, 0, 1]], MEANS, 1 - MEANS)).sum(axis=1)
    assert np.load("a.npy")[:, 0] == pytest.approx(expected)


def test_layer_saved_before_a_field_existed_replaces_training(train, run):
    train()
    header, state = read_archive(Path("layer.npz"), "saved layer")
    del header["training"]["world.drop_columns"]
    write_archive(Path("layer.npz"), "saved layer", header, state)
    overrides = f"{DENSITY} load=layer.npz"
    assert run(overrides)[0]["status"] == "ok"
    with pytest.raises(laminae.UserError, match=r"trained with world\.drop_columns=\[\]"):
        run(overrides, "world.drop_columns=[a]")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score plain.npz gaps.csv --output gaps.csv", "is an input"),
        ("score plain.npz gaps.csv --output link.csv", "is an input"),
        ("sample plain.npz --output plain.npz", "is an input"),
        ("sample plain.npz --output a.doc", "expected .csv"),
        ("sample plain.npz --count 0", "at least 1"),
        ("sample plain.npz --count 1000000000", "too large"),
        ("sample world.npz", "expected a generative layer"),
        ("score plain.npz absent.csv", "no such file"),
        ("score plain.npz gaps.csv", "line 2, column 2: a value is missing"),
        ("score plain.npz grey.csv", "7 is not 0 or 1"),
        ("impute plain.npz gaps.csv", "cannot impute"),
    ],
)
def test_invalid_command_is_refused(cli, command, message):
    laminae.save(laminae.build("layer/fixed_bits", width=3), "plain.npz")
    laminae.save(laminae.build("world/bars"), "world.npz")
    Path("gaps.csv").write_text("1,1,0\n1,,0\n")
    Path("grey.csv").write_text("1,1,0\n1,7,0\n")
    Path("link.csv").symlink_to("gaps.csv")
    process = cli(command)
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr
    assert Path("gaps.csv").read_text() == "1,1,0\n1,,0\n"


@pytest.mark.parametrize("layout", ["columns", "index", "split", "table", "parquet"])
def test_stored_index_is_copied_to_the_output(train, cli, layout):
    train()
    frame = pd.DataFrame(PATTERNS, pd.RangeIndex(500, 503, name="id"), list("abc"))
    if layout == "parquet":
        frame.to_parquet(name := "in.parquet")
    else:
        frame.to_json(name := "in.json", orient=layout)
    assert cli(f"score layer.npz {name} --output out.csv").returncode == 0
    rows = read_csv("out.csv")[1:]
    assert [row[0] for row in rows] == ["500", "501", "502"]
    assert [float(row[-1]) for row in rows] == pytest.approx(SCORES)


@pytest.mark.parametrize("index", [pd.RangeIndex(3), pd.RangeIndex(5, 8, name="n"), list("xyz")])
@pytest.mark.parametrize("command", ["score", "encode", "impute"])
def test_parquet_output_keeps_pandas_dtypes_and_index(train, cli, command, index):
    train()
    frame = pd.DataFrame(PATTERNS, index, list("abc"))
    frame["id"] = pd.array([2**60 + 1, None, 3], "Int64")
    frame.to_parquet("in.parquet")
    assert cli(f"{command} layer.npz in.parquet --output out.parquet").returncode == 0
    pd.testing.assert_series_equal(pd.read_parquet("out.parquet")["id"], frame["id"])


def test_columns_are_matched_by_name_after_training_on_data_frame(cli):
    layer = laminae.build("layer/fixed_bits", width=3)
    layer.learn(pd.DataFrame(PATTERNS, columns=["a", "b", "c"]))
    laminae.save(layer, "layer.npz")
    cli("score layer.npz rows.csv --output scores.csv")
    np.testing.assert_allclose(pd.read_csv("scores.csv")["log_probability"], SCORES)


def test_escaped_column_names_are_read_back(train, cli):
    train([["+ve", "-ve", "@home"], *PATTERNS])
    assert cli("impute layer.npz train.csv --output out.csv").returncode == 0
    assert cli("score layer.npz out.csv --output scores.csv").returncode == 0
    assert read_csv("scores.csv")[0] == ["'+ve", "'-ve", "'@home", "log_probability"]


def test_quoted_notes_are_copied_unchanged(train, cli):
    train()
    notes = ['a, "b"', " lead", "one\ntwo, a, b, c"]
    rows = [["a", "b", "c", "note"], *(["1", "0", "1", note] for note in notes)]
    write_csv("notes.csv", rows)
    assert cli("impute layer.npz notes.csv --output out.csv").returncode == 0
    assert read_csv("out.csv") == rows


def test_column_options_are_validated_when_names_match(train, cli):
    train()
    assert "is a training column" in cli("score layer.npz rows.csv --drop-columns a").stderr
    assert "no such column" in cli("score layer.npz rows.csv --label-column nope").stderr
    assert cli("score layer.npz rows.csv --drop-columns zip").returncode == 0


def read_scores(process):
    assert process.returncode == 0, process.stderr
    return [float(line.split(",")[-1]) for line in process.stdout.splitlines()[1:]]


@pytest.mark.parametrize("method", ["threshold", "sample"])
@pytest.mark.parametrize("row", [[0, 1, 0], [0, 0.5, 0]])
def test_dark_row_has_the_same_score_alone_and_beside_other_rows(train, cli, method, row):
    train(PATTERNS * 200, f"world.binarise={method}")
    write_csv("alone.csv", [row])
    write_csv("beside.csv", [row, [200, 0, 200]])
    process = cli("score layer.npz alone.csv")
    assert (process.returncode, process.stdout) == (2, "")
    assert "--values=grey" in process.stderr
    expected = np.log(1 - MEANS).sum()
    assert read_scores(cli("score layer.npz alone.csv --values=grey")) == pytest.approx([expected])
    assert read_scores(cli("score layer.npz beside.csv")) == pytest.approx([expected, SCORES[0]])


def test_samples_of_a_layer_trained_on_grey_values_are_scored_as_bits(train, cli):
    train(PATTERNS * 200, "world.binarise=threshold")
    assert cli("sample layer.npz --count 20 --output samples.npy").returncode == 0
    expected = np.log(np.where(np.load("samples.npy"), MEANS, 1 - MEANS)).sum(axis=1)
    assert "--values=bits" in cli("score layer.npz samples.npy").stderr
    assert read_scores(cli("score layer.npz samples.npy --values=bits")) == pytest.approx(expected)
    assert "200 is not 0 or 1" in cli("score layer.npz train.csv --values=bits").stderr


@pytest.mark.parametrize("method", ["threshold", "sample"])
@pytest.mark.parametrize(("white", "row"), [(1, [1, 0, 1]), (200, [0, 0, 0])])
def test_bits_that_the_binarization_preserves_need_no_option(train, cli, method, white, row):
    train(PATTERNS * 0.9 * white, f"world.binarise={method} world.white={white}")
    write_csv("bits.csv", [row])
    expected = np.log(np.where(row, MEANS, 1 - MEANS)).sum()
    assert read_scores(cli("score layer.npz bits.csv")) == pytest.approx([expected])


def test_zeros_are_ambiguous_under_a_negative_threshold(train, cli):
    train(PATTERNS * 10 - 8, "world.binarise=threshold world.threshold=-3")
    write_csv("zeros.csv", [[0, 0, 0]])
    assert "is ambiguous" in cli("score layer.npz zeros.csv").stderr


@pytest.mark.parametrize("writer", ["arrow", "pandas", "pandas_arrow_dtypes"])
def test_parquet_output_with_parameterized_types_is_readable_by_pandas(train, cli, writer):
    train()
    table = pa.table(
        {
            **dict(zip("abc", PATTERNS.T, strict=True)),
            "group": pa.array(["007", None, "NA"]).dictionary_encode(),
            "price": [Decimal("1.10"), None, Decimal("2.00")],
            "tags": [[1, 2], None, []],
        }
    )
    if writer == "arrow":
        parquet.write_table(table, "in.parquet")
    else:
        types_mapper = None if writer == "pandas" else pd.ArrowDtype
        table.to_pandas(types_mapper=types_mapper).to_parquet("in.parquet")
    assert cli("impute layer.npz in.parquet --output out.parquet").returncode == 0
    assert parquet.read_table("out.parquet").to_pydict() == table.to_pydict()
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), table.to_pandas())


def test_dictionary_of_large_integers_is_copied_exactly(train, cli):
    train()
    identifiers = pd.arrays.ArrowExtensionArray(pa.array([2**60 + 1, None, 3]).dictionary_encode())
    pd.DataFrame(PATTERNS, columns=list("abc")).assign(id=identifiers).to_parquet("in.parquet")
    assert cli("impute layer.npz in.parquet --output out.csv").returncode == 0
    assert [row[-1] for row in read_csv("out.csv")] == ["id", str(2**60 + 1), "", "3"]


def read_workbook(path):
    return (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )


def test_workbook_output_keeps_text_and_has_numeric_data(train, cli):
    train()
    notes = ["007", "=1+1", "{=1+1}", "mailto:ann@example.org", "NA", "1e5", " two\nlines", ""]
    write_csv("notes.csv", [["=note", *"abc"], *([note, 1, 0, 1] for note in notes)])
    assert cli("score layer.npz notes.csv --output out.xlsx").returncode == 0
    header, *rows = read_workbook("out.xlsx")
    assert header == ["=note", *"abc", "log_probability"]
    assert rows == [[note, 1, 0, 1, pytest.approx(SCORES[0])] for note in notes]


def test_workbook_output_has_text_for_types_that_a_worksheet_lacks(train, cli):
    train()
    times = pd.date_range("2020-01-01 05:00", periods=3)
    frame = pd.DataFrame(PATTERNS, columns=list("abc"))
    frame.assign(id=2**60 + 1, local=times, utc=times.tz_localize("UTC")).to_parquet("in.parquet")
    assert cli("impute layer.npz in.parquet --output out.xlsx").returncode == 0
    expected = [1, 0, 1, str(2**60 + 1), times[0], "2020-01-01 05:00:00+00:00"]
    assert read_workbook("out.xlsx")[1] == expected


@pytest.mark.parametrize(
    ("cell", "row_count", "message"),
    [
        (0, 2**20, "1,048,577 rows"),
        ("x" * 2**15, 1, "at most 32,767 characters"),
        ("<r>x</r>", 1, "not enclosed in <r>"),
    ],
    ids=["rows", "characters", "markup"],
)
def test_table_that_a_worksheet_cannot_hold_is_refused(cell, row_count, message):
    with pytest.raises(laminae.UserError, match=message):
        TableWriter(Path("out.xlsx"), []).write([Column("a", [cell] * row_count)])
    assert not list(Path().glob("*out.xlsx*"))


def test_more_samples_reduce_the_variance_of_imputation(cli):
    layer = laminae.build("layer/helmholtz", width=14, hidden=[3])
    layer.network.parameters[:] = np.random.default_rng(0).normal(
        size=layer.network.parameters.shape
    )
    laminae.save(layer, "layer.npz")
    np.save("gaps.npy", np.where(np.eye(14), 1, np.nan))

    def impute(samples, seed):
        options = f"--probabilities --samples {samples} --seed {seed} --output out.npy"
        assert cli(f"impute layer.npz gaps.npy {options}").returncode == 0
        return np.load("out.npy")

    few, many = (np.abs(impute(count, 1) - impute(count, 2)).mean() for count in (1, 2500))
    assert 0 < many < few / 10


def test_table_far_above_the_training_scale_is_refused_unless_declared_grey(train, cli):
    train(PATTERNS * 0.9, "world.binarise=threshold")
    write_csv("bright.csv", PATTERNS * 255)
    assert "expected bits, or the scale of" in cli("score layer.npz bright.csv").stderr
    assert cli("score layer.npz bright.csv --values=grey").returncode == 0
