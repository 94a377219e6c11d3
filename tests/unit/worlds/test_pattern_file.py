from pathlib import Path

import numpy as np
import pytest

import laminae
from laminae import MISSING_BIT, UserError

BITS = (np.random.default_rng(0).random((20, 4)) < 0.5).astype(np.uint8)


def format_bits(separator=",", format_cell=str, format_prefix=lambda i: "", line_end="\n"):
    return "".join(
        format_prefix(i) + separator.join(map(format_cell, row.tolist())) + line_end
        for i, row in enumerate(BITS)
    )


def read_splits(content, name="data.csv", **fields):
    if content is not None:
        Path(name).write_text(content, "utf-8", newline="")
    return laminae.build("world/pattern_file", train=name, **fields).splits()


@pytest.mark.parametrize(
    "content",
    [
        format_bits(),
        format_bits(";"),
        format_bits("\t"),
        format_bits("  ", format_prefix=lambda i: " "),
        format_bits(", ", line_end=",\n"),
        format_bits("", format_cell=str),
        "\ufeff" + format_bits(line_end="\r\n"),
        format_bits(line_end="\n\n") + ",,,\n",
        "a,b,c,d\n" + format_bits(),
        "0,1,2,3\n" + format_bits(),
        "yes,no,maybe,never\n" + format_bits(),
        "# note\n" * 300 + format_bits(),
        "1,2,3,4\n" + format_bits(),
        "Run 1\n" + format_bits(" "),
        "Run 3 2024\n" + format_bits(" "),
        "The bits of run number seven\n" + format_bits(" "),
        "Run 3, final\n" + format_bits(";", "{},0".format),
        "My data; 2027, final\n\nx1\tx2\tx3\tx4\n" + format_bits("\t"),
        "Experiment,1,,\n" + "a,b,c,d\n" + format_bits(),
        "# saved by numpy\n" + format_bits(" ", "{:.18e}".format),
        format_bits(format_cell="{}.0".format),
        format_bits(";", "{},0".format),
        format_bits(format_cell=lambda bit: str(bool(bit)).upper()),
        format_bits(format_cell='"{}"'.format),
        ",0,1,2,3\n" + format_bits(format_prefix="{},".format),
        ",a,b,c,d\n" + format_bits(format_prefix=lambda i: f"{7 * i % 20},"),
        "id,a,b,c,d\n" + format_bits(format_prefix="s{},".format),
        "sample,a,b,c,d\n" + format_bits(format_prefix=lambda i: f"{i + 1},"),
        '"a" "b" "c" "d"\n' + format_bits(" ", format_prefix='"{}" '.format),
        format_bits(format_prefix="{},".format),
        format_bits(format_prefix=lambda i: ","),
    ],
    ids=lambda content: content[:20],
)
def test_format_variants_give_the_same_patterns(content):
    np.save("other.npy", BITS[:2])
    assert np.array_equal(read_splits(content, valid="other.npy", test="other.npy").train, BITS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,1,1\n\n0,1\n", "line 3: 2 values, but line 1 has 3"),
        ("1,1\n0,1,1\n1,1\n", "line 2: 3 values"),
        ("0,1,1\n0,1,x\n", "line 2, column 3: this is not a number"),
        ("0,x,1\n0,1,1\n1,1,1\n", "line 1"),
        ("0,x\n0,1\n1,1\n1,1\n", "line 1"),
        ("0,1,1\n0,2,1\n", "line 2, column 2: 2 is not 0 or 1"),
        ("0,1,0.5\n0,1,1\n", "line 1, column 3: 0.5 is not 0 or 1.*binarise"),
        ("on,off\noff,off\noff,on\n", "line 2: expected numbers"),
        ("x,x,1,?\n0,1,1,0\n1,1,1,0\n", "line 1"),
        ("a,b,c,d\n0,1,1\n1,1,0\n", "line 2: 3 values, under 4 headings"),
        ("label,class,a\n7,1,1\n3,1,0\n", "could be 'label' or 'class'.*world.label_column"),
        ("", "empty"),
        ("a,b,c\n\n", "empty"),
        ("1,0\n1,1\n", "too few patterns"),
    ],
)
def test_malformed_file_is_refused_with_its_line_number(content, message):
    with pytest.raises(UserError, match=f"data.csv.*{message}"):
        read_splits(content)


def test_splits_of_different_widths_are_refused():
    Path("narrow.csv").write_text("1,1\n")
    with pytest.raises(UserError, match=r"narrow\.csv, line 1: patterns are 2 wide"):
        read_splits(format_bits(), test="narrow.csv")


def test_numpy_files_are_read_and_corrupt_ones_refused():
    np.save("a.npy", BITS.reshape(20, 2, 2).astype(bool))
    np.savez("b.npz", x_train=BITS[:10], y_train=np.zeros(10), val=BITS[10:15], test=BITS[15:])
    assert np.array_equal(read_splits(None, "a.npy", valid="b.npz", test="b.npz").train, BITS)
    assert np.array_equal(np.vstack(read_splits(None, "b.npz")), BITS)
    np.savez("c.npz", first=BITS, second=BITS)
    np.save("d.npy", np.array([[print]], dtype=object))
    Path("e.npz").write_bytes(Path("b.npz").read_bytes()[:100])
    for name in ("c.npz", "d.npy", "e.npz"):
        with pytest.raises(UserError, match=name):
            read_splits(None, name)


def test_one_file_is_split_by_the_seed_without_overlap():
    np.save("a.npy", np.eye(50))
    first, repeated, other = (read_splits(None, "a.npy", seed=seed) for seed in (0, 0, 1))
    assert [len(split) for split in first] == [40, 5, 5]
    assert (np.vstack(first).sum(axis=0) == 1).all()
    assert np.array_equal(first.test, repeated.test)
    assert not np.array_equal(first.test, other.test)


def test_grey_values_are_binarized_once_by_the_configured_method():
    np.save("grey.npy", np.tile([0, 51, 204, 255], (2000, 1)))
    assert read_splits(None, "grey.npy", binarise="threshold").train.mean(axis=0).tolist() == [
        0,
        0,
        1,
        1,
    ]
    assert read_splits(None, "grey.npy", binarise="threshold", threshold=50).train[0].tolist() == [
        0,
        1,
        1,
        1,
    ]
    world = laminae.build("world/pattern_file", train="grey.npy", binarise="sample")
    assert world.splits().train.mean(axis=0) == pytest.approx([0, 0.2, 0.8, 1], abs=0.03)
    assert np.array_equal(
        world.splits().train, read_splits(None, "grey.npy", binarise="sample").train
    )


@pytest.mark.parametrize("split", ["valid", "test"])
def test_training_file_is_refused_as_held_out_data(split):
    np.save("a.npy", BITS)
    Path("link.npy").hardlink_to("a.npy")
    for name in ("a.npy", "link.npy"):
        with pytest.raises(UserError, match=f"world.{split}=.* is the same file as world.train"):
            read_splits(None, "a.npy", **{split: name})


def test_one_archive_may_supply_several_splits():
    np.savez("a.npz", train=BITS[:15], test=BITS[15:])
    assert np.array_equal(read_splits(None, "a.npz", test="a.npz").test, BITS[15:])


def test_mutating_returned_splits_does_not_affect_later_calls():
    np.save("a.npy", np.ones((20, 4)))
    world = laminae.build("world/pattern_file", train="a.npy")
    for patterns in world.splits():
        patterns[:] = 0
    assert np.vstack(world.splits()).all()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b,c\n0,1,1\n0,,1\n", [[0, 1, 1], [0, MISSING_BIT, 1]]),
        ("NA,NA,1\n0,1,1\n", [[MISSING_BIT, MISSING_BIT, 1], [0, 1, 1]]),
        ("0,1,NA\n1,1,?\n", [[0, 1, MISSING_BIT], [1, 1, MISSING_BIT]]),
        (",0,1\n1,1,1\n", [[MISSING_BIT, 0, 1], [1, 1, 1]]),
        ("a,b,c,note\n,,1,new\n0,1,1,\n0,1,1,\n", [[MISSING_BIT] * 2 + [1], [0, 1, 1], [0, 1, 1]]),
    ],
)
def test_missing_cells_are_delivered_as_missing_bit(content, expected):
    np.save("other.npy", BITS[:2, :3])
    assert read_splits(content, valid="other.npy", test="other.npy").train.tolist() == expected


def test_held_out_bits_are_not_zeroed_by_a_grey_threshold():
    np.save("grey.npy", BITS * 255)
    np.save("bits.npy", BITS)
    np.save("scaled.npy", BITS * 0.9)
    fields = {"test": "bits.npy", "binarise": "threshold"}
    assert np.array_equal(
        read_splits(None, "grey.npy", held_out_values="bits", **fields).test, BITS
    )
    with pytest.raises(UserError, match=r"scaled\.npy has values up to 0\.9"):
        read_splits(None, "grey.npy", test="scaled.npy", binarise="threshold")
    with pytest.raises(UserError, match="threshold=128 would zero all"):
        read_splits(None, "bits.npy", binarise="threshold", threshold=128)


@pytest.mark.parametrize("split", ["valid", "test"])
@pytest.mark.parametrize("method", ["threshold", "sample"])
def test_held_out_file_of_zeros_and_ones_is_refused_until_its_values_are_declared(split, method):
    np.save("grey.npy", BITS * 255)
    np.save("dark.npy", BITS)
    fields = {split: "dark.npy", "binarise": method}
    with pytest.raises(UserError, match=r"dark\.npy is ambiguous.*world\.held_out_values=bits"):
        read_splits(None, "grey.npy", **fields)
    as_bits, as_grey = (
        getattr(read_splits(None, "grey.npy", held_out_values=values, **fields), split)
        for values in ("bits", "grey")
    )
    assert np.array_equal(as_bits, BITS)
    assert as_grey.sum() <= (0 if method == "threshold" else 3)  # 1 has the probability 1 / 255


def test_held_out_bits_that_the_rule_preserves_need_no_declaration():
    np.save("unit.npy", BITS * 0.9)
    np.save("bits.npy", BITS)
    splits = read_splits(None, "unit.npy", test="bits.npy", binarise="threshold")
    assert np.array_equal(splits.test, BITS)


def test_declared_bits_do_not_exempt_a_grey_file_from_binarization():
    np.save("grey.npy", BITS * 255)
    np.save("valid.npy", BITS * 200 + 20)
    fields = {"valid": "valid.npy", "binarise": "threshold", "held_out_values": "bits"}
    assert np.array_equal(read_splits(None, "grey.npy", **fields).valid, BITS)
    with pytest.raises(UserError, match="held_out_values=bits has an effect only with binarise"):
        read_splits(None, "grey.npy", held_out_values="bits")


@pytest.mark.parametrize(("train_white", "test_white"), [(255, 16), (16, 255), (1, 255), (0.9, 16)])
def test_held_out_file_on_another_scale_is_refused(train_white, test_white):
    np.save("train.npy", BITS * float(train_white))
    np.save("test.npy", BITS * float(test_white))
    fields = {"test": "test.npy", "binarise": "threshold"}
    with pytest.raises(UserError, match=r"test\.npy .*scale.*world\.held_out_values=grey"):
        read_splits(None, "train.npy", **fields)
    splits = read_splits(None, "train.npy", held_out_values="grey", **fields)
    assert np.array_equal(splits.test, BITS * test_white > train_white / 2)


def test_outlier_in_held_out_file_does_not_count_as_another_scale():
    values = BITS * 200.0
    np.save("train.npy", values)
    values[tuple(np.argwhere(BITS)[0])] = 10**6
    np.save("test.npy", values)
    splits = read_splits(None, "train.npy", test="test.npy", binarise="threshold")
    assert np.array_equal(splits.test, BITS)
