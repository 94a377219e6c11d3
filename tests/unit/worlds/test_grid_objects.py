import numpy as np
import pytest

import laminae
from laminae import UserError


def test_objects_have_distinct_grid_points_and_use_the_whole_pool():
    objects = laminae.build("world/grid_objects").get_objects()
    assert [len(np.unique(item.coordinates, axis=0)) for item in objects] == [10] * 100
    assert np.unique([item.coordinates for item in objects]).tolist() == [0, 20, 40, 60]
    assert np.unique([item.features for item in objects]).tolist() == list(range(10))
    for item in objects:
        assert (item.coordinates @ [4, 1] == 20 * item.locations).all()


def test_config_refuses_more_points_than_the_grid_has():
    with pytest.raises(UserError, match="locations=17 exceeds the 16 positions"):
        laminae.build("world/grid_objects", locations=17)


def read_objects(tmp_path, text):
    (tmp_path / "objects.csv").write_text(text)
    return laminae.build("world/object_file", path=tmp_path / "objects.csv").get_objects()


def test_object_file_reads_x_and_y_as_coordinates(tmp_path):
    text = "object,location,feature,y,x\ncup,a,f,2,1\ncan,a,f,0,0\ncup,b,g,-4.5,3\n"
    coordinates = [item.coordinates.tolist() for item in read_objects(tmp_path, text)]
    assert coordinates == [[[1, 2], [3, -4.5]], [[0, 0]]]


def test_object_file_has_no_coordinates_without_y(tmp_path):
    [item] = read_objects(tmp_path, "object,location,feature,x\ncup,a,f,1\n")
    assert item.coordinates is None


def test_object_file_keeps_z(tmp_path):
    [item] = read_objects(tmp_path, "object,location,feature,x,y,z\ncup,a,f,1,2,3\n")
    assert item.coordinates.tolist() == [[1, 2, 3]]


def test_object_file_without_locations_labels_them_by_coordinates(tmp_path):
    text = "object,x,y,feature\ncup,0,1,f\ncup,1,0,f\ncan,-0,1.0,g\n"
    cup, can = read_objects(tmp_path, text)
    assert can.locations[0] == cup.locations[0] != cup.locations[1]
