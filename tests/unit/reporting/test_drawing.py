import matplotlib

from laminae import Curves, Line
from laminae._reporting.charts import Chart, Series
from laminae._reporting.drawing import _draw_chart, create_caption, render_figure
from laminae._reporting.statistics import estimate_mean

POINTS = [(0, estimate_mean([0], 1)), (1, estimate_mean([1], 1))]


def create_chart(*series):
    return Chart("name", "", "x", "y", series)


def render_svg(*series):
    return render_figure(create_chart(*series))["svg"].decode()


def test_legend_lists_every_name_but_only_some_values_of_a_color_scale():
    assert render_svg(*(Series(f"file_{i}", POINTS) for i in range(20))).count(">file_") == 20
    assert render_svg(*(Series(f"77{i}", POINTS) for i in range(20))).count(">77") == 10


def test_horizontal_line_has_its_interval():
    band_counts = [
        render_svg(Series("a", POINTS), Series("b", [], level)).count("opacity: 0.2")
        for level in (estimate_mean([0.5], 1), estimate_mean([0.4, 0.6], 2))
    ]
    assert band_counts == [0, 1]


def test_figure_states_its_excluded_seeds():
    points = list(enumerate(estimate_mean(range(count), 6) for count in (6, 2, 0)))
    svg = render_svg(Series("", points))
    assert ">n=2<" in svg
    assert "Mean over only 2 of 6 seeds. Not drawn: 1 point without a value." in svg
    assert create_caption(create_chart(Series("", points))).startswith("Means over 2 to 6 seeds")


def test_curves_may_have_names_on_the_x_axis():
    curves = Curves("", "", "", [Line("", ["low", "middle", "high"], [1, 2, 3])])
    assert b">middle<" in render_figure(curves)["svg"]


def test_users_rcparams_are_ignored_and_preserved():
    chart = create_chart(Series("a", POINTS))
    expected = render_figure(chart)
    user_params = {
        "axes.formatter.use_mathtext": True,
        "text.usetex": True,
        "savefig.bbox": "tight",
        "figure.facecolor": "black",
        "font.family": "serif",
    }
    with matplotlib.rc_context(user_params):
        before = dict(matplotlib.rcParams.copy())
        assert render_figure(chart) == expected
        assert dict(matplotlib.rcParams.copy()) == before


def test_learning_curve_has_integer_ticks_and_the_y_range_of_its_means():
    points = [(x, estimate_mean([x + 4, x + 6], 2)) for x in (1.0, 2.0, 3.0)]
    chart = Chart("name", "", "x", "y", [Series("a", points)], is_learning_curve=True)
    [axes] = _draw_chart(chart).axes
    assert all(tick.is_integer() for tick in axes.get_xticks())
    bottom, top = axes.get_ylim()
    assert 5 < bottom < 6 < 8 < top < 9
