import json
from pathlib import Path

import pytest

import laminae
from laminae import UserError

ROWS = [
    ("cup", "rim", 10),
    ("cup", "base", 2),
    ("cup", "rim", 10),
    ("can", "rim", 2),
    ("can", "no", 3),
]


def format_table(header="object,location,feature", row="{0},{1},{2}", line_separator="\n"):
    return line_separator.join([header, *(row.format(*cells) for cells in ROWS)]) + "\n"


def read_objects(text, name="touches.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [
        (item.name.lower(), item.points)
        for item in laminae.build("world/object_file", path=name).objects()
    ]


def test_each_row_is_a_point_and_equal_labels_are_equal():
    (cup, cup_points), (can, can_points) = read_objects(format_table())
    assert (cup, can, len(cup_points), len(can_points)) == ("cup", "can", 3, 2)
    assert cup_points[0] == cup_points[2] != cup_points[1]
    assert can_points[0] == (cup_points[0][0], cup_points[1][1])


RECORDS = [dict(zip(("Object", "Location", "Feature"), row, strict=True)) for row in ROWS]
NESTED = "cup: [[rim, 10], [base, 2], {location: rim, feature: 10}]\ncan: {rim: 2, no: 3}\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", format_table("feature;object;location", "{2};{0};{1}")),
        ("a.tsv", format_table("object\tlocation\tfeature", "{0}\t{1}\t{2}", "\r\n\r\n")),
        ("a.txt", format_table("object  location feature", " {0}   {1} {2}.0 ")),
        ("a.csv", format_table().upper()),
        ("a.csv", format_table(row="{0},{1},{2:.2E}")),
        ("a.csv", format_table().replace("cup,base", "Cup,BASE")),
        ("a.csv", "\ufeffTouches, by hand; 2027\n,,\n" + format_table() + ",,\n"),
        ("a.csv", format_table(',Object, "Location",Features,note', '7,{0}, "{1}",{2},"a, b"')),
        ("a.json", json.dumps(RECORDS, indent="\t")),
        ("a.yaml", NESTED),
        ("a.YML", "objects:\n  " + NESTED.replace("\n", "\n  ")),
        (
            "a.yaml",
            "- {name: cup, points: [[rim, 10], [base, 2], [rim, 10]]}\n"
            "- {name: can, points: {rim: 2, no: 3}}",
        ),
    ],
)
def test_format_variants_give_the_same_objects(name, text):
    assert read_objects(text, name) == read_objects(format_table(), "clean.csv")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", format_table() + "\ncan,rim\n", "line 8: the feature is missing"),
        ("a.csv", format_table() + "can,#N/A,1\n", "line 7: the location is missing"),
        ("a.csv", format_table().replace("base,2", 'base,"2'), "line 3: a quote is not closed"),
        ("a.csv", format_table() + "can,rim,1,2\n", "line 7: 4 cells"),
        (
            "a.csv",
            "title\n" + format_table("object,place,feature"),
            "line 2: found no header with the column location",
        ),
        ("a.csv", "object,location,feature\n", "no points"),
        ("a.csv", "", "no header"),
        ("a.csv", bytes(range(256)), "is not UTF-8"),
        ("a.yaml", NESTED + "mug: [[1, 2, 3]]", "line 3: expected"),
        ("a.yaml", NESTED + "cup: {a: b}", "line 3: the object cup is listed twice"),
        ("a.yaml", NESTED + "mug: {a: }", "line 3: a value is missing"),
        ("a.json", '{"cup":\n [[1, 2]\n "x"]}', "line 3"),
        ("a.json", "[" * 100_000, "line 1: .*nest"),
        ("a.yaml", "a: &a [*a]", "line 1"),
        (
            "a.yaml",
            "a: &a [" + "[1, 1], " * 2000 + "]\n" + "".join(f"b{i}: *a\n" for i in range(2000)),
            "limit",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_malformed_file_is_refused_with_its_line_number(name, text, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_objects(text, name)


def test_report_lists_indistinguishable_and_confused_objects(run):
    Path("a.yaml").write_text(
        "cup: {1: a, 2: b}\nmug: {2: b, 1: a}\nlid: {1: a}\nball: {1: c, 2: c}"
    )
    results = run("experiment=fault_tolerance layer.columns=1 world=object_file world.path=a.yaml")
    _, indistinguishable, confused = results.exhibits(0)
    assert indistinguishable.rows == [
        ["cup", "mug", "identical"],
        ["lid", "cup", "subset"],
        ["lid", "mug", "subset"],
    ]
    assert confused.rows == [
        ["cup", "mug", 1],
        ["mug", "cup", 1],
        ["lid", "cup", 1],
        ["lid", "mug", 1],
    ]
    assert results[0]["success_rate"] == pytest.approx(2 / 7)


def test_names_with_special_characters_are_preserved():
    assert read_objects(format_table().replace("can", "# 2 pencil"))[1][0] == "# 2 pencil"
    assert read_objects(json.dumps({"\N{BANANA}": [[1, 2]]}), "a.json")[0][0] == "\N{BANANA}"


def test_mutating_the_returned_list_does_not_affect_later_calls():
    Path("a.csv").write_text(format_table())
    for world, object_count in (
        (laminae.build("world/object_file", path="a.csv"), 2),
        (laminae.build("world/random_objects"), 10),
    ):
        world.objects().pop()
        assert len(world.objects()) == object_count
