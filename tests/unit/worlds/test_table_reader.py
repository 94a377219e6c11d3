import bz2
import gzip
import io
import logging
import lzma
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import laminae
from laminae import UserError
from laminae_plugins.worlds.object_file import read_objects
from laminae_plugins.worlds.tables import arrays, numeric
from laminae_plugins.worlds.tables.columns import ColumnOptions

TABLES = Path(__file__).parents[2] / "data" / "tables"
FRAME = pd.read_csv(TABLES / "patterns.csv")
PATTERNS = FRAME.to_numpy()
GREY = np.random.default_rng(0).integers(0, 256, (20, 4))


def build_world(train, **fields):
    return laminae.build("world/pattern_file", train=train, **fields)


def read_table(path, **options):
    return numeric.read_tables(Path(path).resolve(), ColumnOptions(**options))["train"]


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def get_points(path):
    return [(item.name, item.points) for item in read_objects(Path(path).resolve())[0]]


@pytest.mark.parametrize(
    "name",
    [
        "patterns.csv",
        "patterns.csv.gz",
        "patterns.parquet",
        "patterns.xlsx",
        "patterns_utf16.txt",
        "patterns_cp1252.csv",
        "patterns_yes_no.csv",
        "patterns_two_indexes.csv",
        "patterns_binary_label.csv",
    ],
)
def test_pattern_formats_give_the_same_table(name):
    table = read_table(TABLES / name)
    assert table.values.sum(axis=0).tolist() == [3, 7, 7, 7, 10]
    assert np.array_equal(table.values, PATTERNS)
    assert table.column_names == ("fever", "cough", "rash", "fatigue", "café")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(
            ("a.json", {"orient": name})
            for name in ("columns", "records", "index", "split", "table")
        ),
        ("a.json", {"orient": "values"}),
        ("a.jsonl.gz", {"orient": "records", "lines": True}),
        *((f"a.csv.{suffix}", {}) for suffix in ("bz2", "xz", "zip")),
        ("a.csv", {"encoding": "utf-16-le"}),
        ("a.parquet", {"index": True}),
    ],
)
def test_files_from_pandas_give_the_same_values(name, options):
    frame = FRAME if "json" in name else FRAME.set_axis(np.arange(12) * 7 % 12)
    getattr(frame, f"to_{name.split('.')[1].removesuffix('l')}")(name, **options)
    assert np.array_equal(read_table(name).values, PATTERNS)


def test_held_out_columns_are_matched_by_name():
    world = build_world(TABLES / "patterns.csv", test=TABLES / "patterns_reordered.csv")
    assert np.array_equal(world.splits().test, PATTERNS)
    FRAME.rename(columns={"rash": "itch"}).to_csv("renamed.csv", index=False)
    with pytest.raises(UserError, match="lacks 1 of the training columns: 'rash'"):
        build_world(TABLES / "patterns.csv", test="renamed.csv")


def test_identifier_column_does_not_set_the_threshold():
    world = build_world(TABLES / "grey_with_id.csv", binarise="threshold")
    assert np.array_equal(
        np.vstack(world.splits()), np.vstack(build_world(TABLES / "patterns.csv").splits())
    )
    text = (TABLES / "grey_with_id.csv").read_text("utf-8")
    Path("serial.csv").write_text(text.replace("sample_id", "serial"))
    with pytest.raises(UserError, match="scale of the column 'serial'"):
        build_world("serial.csv", binarise="threshold")


@pytest.mark.parametrize(
    "fields",
    [{"binarise": "threshold"}, {"binarise": "sample"}, {"binarise": "threshold", "threshold": 60}],
)
def test_mixed_scales_are_refused(fields):
    with pytest.raises(UserError, match=r"'age'.*world\.drop_columns"):
        build_world(TABLES / "mixed_scales.csv", **fields)
    assert build_world(TABLES / "mixed_scales.csv", drop_columns="age").width == 5


def test_images_with_an_unnamed_class_column_need_label_column():
    images, classes = np.random.default_rng(0).integers(0, 256, (30, 49)), np.arange(30) % 10
    np.savetxt("a.csv.gz", np.column_stack([images, classes]), "%d", ",")
    with pytest.raises(UserError, match=r"at index 49.*world\.label_column"):
        build_world("a.csv.gz", binarise="threshold")
    assert build_world("a.csv.gz", binarise="threshold", label_column=-1).image_shape == (7, 7)


def test_two_numbered_columns_need_the_header_field():
    path = TABLES / "two_columns_numeric_header.csv"
    with pytest.raises(UserError, match=r"line 1: .*ambiguous.*world\.header"):
        build_world(path)
    for header, row_count in ((True, 12), (False, 13)):
        assert len(np.vstack(build_world(path, header=header).splits())) == row_count


def test_counter_among_grey_values_is_ambiguous():
    first_row = np.vstack([[1, 2, 3, 4], GREY])
    np.savetxt("row.csv", first_row, "%d", ",")
    with pytest.raises(UserError, match=r"ambiguous.*world\.header"):
        read_table("row.csv")
    assert np.array_equal(read_table("row.csv", header=False).values, first_row)
    pd.DataFrame(GREY).to_csv("pandas.csv")
    assert np.array_equal(read_table("pandas.csv").values, GREY)
    first_column = np.column_stack([np.arange(20), GREY])
    np.savetxt("column.csv", first_column, "%d", ",")
    with pytest.raises(UserError, match=r"ambiguous.*world\.index_column"):
        read_table("column.csv")
    for index_column, width in ((False, 5), (0, 4), (True, 4)):
        assert (
            build_world("column.csv", binarise="sample", index_column=index_column).width == width
        )


@pytest.mark.parametrize("units", ["bit,bit,-", "(a),(b),(c)"])
def test_row_of_units_does_not_replace_the_header(units):
    Path("a.csv").write_text(f"a,b,label\n{units}\n0,0,1\n1,1,0\n1,0,0\n")
    assert read_table("a.csv").column_names == ("a", "b")


def test_text_column_is_set_aside_unless_it_could_be_bits():
    FRAME.assign(note=list("abc") * 4).to_csv("a.csv", index=False)
    assert read_table("a.csv").format_summary().endswith("columns set aside: 'note'.")
    FRAME.assign(sex=list("mf") * 6).to_csv("b.csv", index=False)
    with pytest.raises(UserError, match=r"not a number.*'sex'.*world\.drop_columns"):
        read_table("b.csv")


def test_unknown_arrays_are_refused():
    with pytest.raises(UserError, match="arrays dev, test_set;"):
        build_world(TABLES / "splits_unknown_names.npz")


@pytest.mark.parametrize(
    "classes", [np.arange(12) + 2**24, np.array(list("abcdefghijkl")), np.arange(12)]
)
def test_labels_stay_with_their_rows(classes):
    pd.DataFrame(np.eye(12, dtype=int)).add_prefix("x").assign(kind=classes).to_csv("a.csv")
    world = build_world("a.csv", label_column="kind")
    for split in ("train", "valid", "test"):
        patterns, labels = world.get_dataset(split)
        assert labels.astype(str).tolist() == classes[patterns.argmax(axis=1)].astype(str).tolist()


def test_labels_are_inferred_from_names_unless_disabled():
    path = TABLES / "patterns_binary_label.csv"
    assert read_table(path).labels.tolist() == pd.read_csv(path)["label"].tolist()
    world = build_world(path, label_column=False)
    assert (world.width, world.get_labels("train")) == (6, None)
    np.savez("a.npz", x_train=PATTERNS, y_train=np.eye(12))
    assert read_table("a.npz").labels.tolist() == list(range(12))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label_column": "fevr"}, "label_column=fevr: .* no such column.*fever"),
        ({"drop_columns": [-6]}, "drop_columns=-6 is out of range.*from -5 to 4"),
        ({"drop_columns": [0, 1, 2, 3, 4]}, "no data column"),
        ({"label_column": True}, "name or index"),
    ],
)
def test_invalid_column_fields_are_refused(fields, message):
    with pytest.raises(UserError, match=message):
        build_world(TABLES / "patterns.csv", **fields)


def test_summary_is_logged_once_and_the_file_is_cached(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("laminae"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("laminae"), "propagate", False)
    caplog.set_level(logging.INFO, "laminae")
    Path("a.csv").write_text("Survey\nid,a,b,label\n7,0,1,x\n,,,\n8,1,,y\n9,1,0,x\n")
    build_world("a.csv")
    monkeypatch.setattr(numeric, "read_content", None)
    build_world("a.csv", seed=1)
    assert caplog.messages == [
        f"{Path('a.csv').resolve()}: 3 rows; 2 columns used; header; empty rows skipped: 1; "
        "title rows skipped: 1; labels: column 'label'; columns set aside: 'id'; missing cells: 1."
    ]


def test_size_limit_applies_after_expansion(monkeypatch):
    for module in (numeric, arrays):
        monkeypatch.setattr(module, "MAX_BYTES", 2**20)
    text = b"0,1,1\n" * 2**18
    for suffix, module in (("gz", gzip), ("bz2", bz2), ("xz", lzma)):
        Path(f"a.csv.{suffix}").write_bytes(module.compress(text))
    write_zip("a.zip", {"a.csv": text})
    np.savez_compressed("a.npz", np.zeros((2**19, 3), np.uint8))
    parquet.write_table(pa.table({"a": np.zeros(2**20, bool)}), "rows.parquet")
    parquet.write_table(pa.table({"a": ["x" * 2**10] * 2**11}), "text.parquet")
    with zipfile.ZipFile(io.BytesIO((TABLES / "patterns.xlsx").read_bytes())) as workbook:
        members = {name: workbook.read(name) for name in workbook.namelist()}
    sheet = members["xl/worksheets/sheet1.xml"].replace(b'r="E13"', b'r="ZZ1000"')
    write_zip("sparse.xlsx", members | {"xl/worksheets/sheet1.xml": sheet})
    write_zip("large.xlsx", members | {"xl/padding.xml": text})
    for path in Path().iterdir():
        assert path.stat().st_size < 2**20
        with pytest.raises(UserError, match=f"{path} is larger than the limit of 1 MB"):
            read_table(path)


@pytest.mark.parametrize("name", ["a.gz", "a.zip", "a.parquet", "a.xlsx", "a.json", "a.jsonl"])
def test_corrupt_file_is_refused(name):
    Path(name).write_text("a,b\n0,1\n")
    with pytest.raises(UserError, match=f"{name}.* cannot be read as"):
        read_table(name)


@pytest.mark.parametrize(
    "name",
    ["objects_pandas_default.json", "objects.jsonl", "objects.xlsx", "objects_merge_key.yaml"],
)
def test_object_formats_give_the_same_objects(name):
    assert get_points(TABLES / name) == get_points(TABLES / "objects.csv")


@pytest.mark.parametrize("orient", ["index", "split", "table"])
def test_json_layouts_give_the_same_objects(orient):
    pd.read_csv(TABLES / "objects.csv").to_json("a.json", orient=orient)
    assert get_points("a.json") == get_points(TABLES / "objects.csv")


@pytest.mark.parametrize("name", ["bar_in_label", "sodium", "comma_in_label"])
def test_unusual_object_labels_are_distinct(name):
    cup, can = read_objects(TABLES / f"objects_{name}.csv")[0]
    assert (cup.name, can.name) == ("cup", "can")
    assert len(set(cup.locations)) == len(set(cup.features)) == 3
    assert cup.locations.tolist() == can.locations.tolist()


def test_single_record_is_one_point():
    expected = [(name, points[:1]) for name, points in get_points(TABLES / "objects.csv")]
    assert get_points(TABLES / "objects_single_record.yaml") == expected


def test_object_labels_keep_their_released_values():
    Path("a.csv").write_text('object,location,feature\ncup,Rim,10.0\ncup,"1,0",Café\n', "utf-8")
    assert get_points("a.csv") == [
        (
            "cup",
            [
                (2872554359523872505, 1112765896916254384),
                (4610967344275771891, 1949275143803677514),
            ],
        )
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "object,location,feature,X\ncup,a,b,1.5\ncan,a,b,2\ncup,b,b,-3\n"),
        (
            "a.yaml",
            "cup: [{location: a, feature: b, x: 1.5}, {location: b, feature: b, x: -3}]\n"
            "can: {location: a, feature: b, x: 2}",
        ),
    ],
)
def test_extra_columns_are_grouped_by_object(name, text):
    Path(name).write_text(text)
    extras = read_objects(Path(name).resolve(), ("x", "y"))[1]
    assert {key: [a.tolist() for a in value] for key, value in extras.items()} == {
        "x": [[1.5, -3], [2]]
    }
    Path(name).write_text(text.replace("1.5", "left"))
    with pytest.raises(UserError, match="x is 'left'; expected a number"):
        read_objects(Path(name).resolve(), ("x",))


@pytest.mark.parametrize("fields", [{}, {"binarise": "threshold"}, {"binarise": "sample"}])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n{}30,29,35\n", "line 14, column 1: 30 is not 0 or 1, but 12 of 13 rows"),
        ("a,b,c\n0,99,0\n{}", "line 2, column 2: 99 is not 0 or 1, but 12 of 13 rows"),
        ("2019,2020,2021\n{}", r"line 1, .*world\.header=true"),
    ],
)
def test_outlier_row_among_bits_is_refused(text, message, fields):
    Path("a.csv").write_text(text.format("1,0,0\n0,1,1\n" * 6))
    with pytest.raises(UserError, match=message) as error:
        build_world("a.csv", **fields)
    assert "binarise" not in str(error.value)


@pytest.mark.parametrize("offset", [0, 200])
def test_column_that_would_become_constant_is_refused_except_in_images(offset):
    images = np.random.default_rng(0).integers(0, 256, (20, 49))
    images[:, 0] = images[:, 0] % 5 + offset
    np.save("images.npy", images)
    np.save("table.npy", images[:, :4])
    with pytest.raises(UserError, match=r"1 column: at index 0.*world\.drop_columns"):
        build_world("table.npy", binarise="threshold")
    assert build_world("images.npy", binarise="threshold").width == 49
    for fields in ({"white": 255}, {"shape": (2, 2)}):
        assert build_world("table.npy", binarise="threshold", **fields).width == 4


@pytest.mark.parametrize(
    ("pair", "is_refused"),
    # Ten such pairs are all 0 with probability (1 - value / 255)**10: 0.52 for 16, 0.48 for 18.
    [((0, 16), True), ((0, 18), False), ((255, 239), True), ((255, 237), False), ((3, 3), False)],
)
def test_column_that_sampling_would_probably_make_constant_is_refused(pair, is_refused):
    np.save("a.npy", np.column_stack([np.tile(pair, 10), np.full(20, 255), GREY]))
    if is_refused:
        with pytest.raises(UserError, match=r"white=255 would probably .* 1 column: at index 0"):
            build_world("a.npy", binarise="sample")
    else:
        assert build_world("a.npy", binarise="sample").width == 6
    assert build_world("a.npy", binarise="sample", white=255).width == 6


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("names", [("µg", "x²", "€"), ("ÅÄÖ", "°C", "ñ"), ("é", "Größe", "id²")])
def test_column_names_are_decoded(names, encoding):
    Path("a.csv").write_text(",".join(names) + "\n0,1,1\n1,0,1\n", encoding)
    assert read_table("a.csv").column_names == names


def test_yaml_merge_is_overridden_by_own_keys_and_must_be_a_mapping():
    Path("a.yaml").write_text("a: &a {p: 1, q: 2}\nb: &b {<<: *a, q: 3}\nc: {<<: *b, p: 4}")
    Path("b.yaml").write_text("a: {p: 1, q: 2}\nb: {p: 1, q: 3}\nc: {p: 4, q: 3}")
    assert get_points("a.yaml") == get_points("b.yaml")
    Path("c.yaml").write_text("a: {p: 1}\nb: {<<: 5}")
    with pytest.raises(UserError, match="line 2: expected << to merge"):
        get_points("c.yaml")


@pytest.mark.parametrize("orient", ["index", "columns"])
@pytest.mark.parametrize("frame", [FRAME.add_prefix("p", axis=0), pd.DataFrame(PATTERNS)])
def test_ambiguous_json_layout_needs_training_names(frame, orient):
    frame.to_json("a.json", orient=orient)
    frame.to_csv("train.csv", index=False)
    with pytest.raises(UserError, match="could be rows or columns"):
        read_table("a.json")
    assert np.array_equal(build_world("train.csv", test="a.json").splits().test, PATTERNS)


def test_numeric_names_are_matched_by_position_only_for_a_counter():
    for name, header in (("a", [11, 25, 37, 41, 50]), ("b", [25, 11, 37, 41, 99]), ("c", range(5))):
        FRAME.set_axis(header, axis=1).to_csv(f"{name}.csv", index=False)
    with pytest.raises(UserError, match="lacks 1 of the training columns: '50'"):
        build_world("a.csv", test="b.csv", header=True)
    layout = read_table("a.csv", header=True).layout
    table = numeric.read_tables(Path("c.csv").resolve(), ColumnOptions(), layout)["train"]
    assert "columns matched by position" in table.format_summary()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n"1,200",3\n"2,500",900\n800,700\n', "line 2, column 1: .*thousands separator"),
        *(
            (f"name,a,b\nann,{cells}\nbob,1,0\ncy,1,1\ndi,0,1\n", "line 2, .*not a number.*units")
            for cells in ("-,-", ".,.", "Y,N", "absent,absent")
        ),
        *(
            (f"{cells}\n1,0\n0,1\n1,1\n", r"line 1: .*ambiguous.*world\.header")
            for cells in ("no,yes", "False,True", "Y,N")
        ),
        ("user,101,205\nann,0,1\nbob,1,1\ncy,1,0\n", r"line 1, .*world\.header=true"),
        ('a,b,note\n1,0,"x\n0,1,y\n', "line 2: a quote is not closed"),
        ('a,b,note\n1,0,"\n0,1,"\n', "line 2: a quote is not closed"),
        ('a,note,b\n1,",0\n0,",1\n1,x,1\n', "line 2: a quote is not closed"),
        ('note,a,b\n"x,1,0\ny",0,1\nz,1,1\n', "line 2: a quote is not closed"),
        ('a, b, note\n1, 0, "x\n0, 1, y"\n1, 1, z\n', "line 2: a quote is not closed"),
        ('a,b,note\n1,0,"x\n0,1,y, z"\n1,1,z\n', "line 2: a quote is not closed"),
        ('a b note\n1 0 "x\n0  1 y"\n1 1 z\n', "line 2: a quote is not closed"),
        ("1,1\n1,1\n1,0\n1\n0,0\n", "line 4: 1 value, but"),
    ],
)
def test_ambiguous_row_is_refused(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_table("a.csv")


@pytest.mark.parametrize("text", ["a;b\n1,250;3\n2,500;4\n", 'a,b\n"1,250",3\n"2,5",4\n'])
def test_evident_decimal_comma_is_read(text):
    Path("a.csv").write_text(text)
    assert read_table("a.csv").values.tolist() == [[1.25, 3], [2.5, 4]]


def test_summary_counts_commented_rows_that_are_data():
    Path("a.csv").write_text("id,a\nann,1\n# bob,0\n# a comment\ncy,1\n")
    summary = read_table("a.csv").format_summary()
    assert "3 rows; 1 column used; header; rows with a leading '# ' read as data: 1" in summary


def test_empty_worksheet_is_named():
    with zipfile.ZipFile(TABLES / "patterns.xlsx") as workbook:
        members = {name: workbook.read(name) for name in workbook.namelist()}
    name = "xl/worksheets/sheet1.xml"
    members[name] = re.sub(rb"</row>.*</row>", b"</row>", members[name], flags=re.DOTALL)
    members["xl/workbook.xml"] = re.sub(
        rb'<sheet [^>]*?name="([^"]*)"[^>]*>',
        lambda match: match[0].replace(match[1], b"Notes") + match[0],
        members["xl/workbook.xml"],
    )
    write_zip("a.xlsx", members)
    with pytest.raises(UserError, match=r"sheet 'Notes' of 2\) is empty"):
        read_table("a.xlsx")


@pytest.mark.parametrize("column", [0, 2, 5])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_multi_line_note_in_any_column_is_one_cell(column, separator):
    frame = FRAME.copy()
    frame.insert(column, "note", ["one\ntwo", "a, b, c, d, e, f\ng", 'a "b"\n\nc', "x\n"] * 3)
    frame.to_csv("a.csv", sep=separator, index=False)
    assert np.array_equal(read_table("a.csv").values, PATTERNS)


def test_multi_index_of_the_json_layout_split_is_set_aside():
    frame = FRAME.set_axis(pd.MultiIndex.from_product([list("xyz"), range(4)]))
    frame.to_json("a.json", orient="split")
    assert np.array_equal(read_table("a.json").values, PATTERNS)


def test_worksheet_without_object_columns_is_named():
    with pd.ExcelWriter("a.xlsx", engine="xlsxwriter") as writer:
        pd.DataFrame({"note": ["see the next sheet"]}).to_excel(writer, sheet_name="Notes")
        pd.read_csv(TABLES / "objects.csv").to_excel(writer, sheet_name="Points")
    with pytest.raises(UserError, match=r"sheet 'Notes' of 2.*found no header"):
        get_points("a.xlsx")
