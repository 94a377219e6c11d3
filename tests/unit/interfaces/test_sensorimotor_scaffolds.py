import types
from importlib.resources import files

import jinja2
import pytest

import laminae


def register_scaffold(template_name):
    """Register the template's component as "generated"."""
    source = (files("laminae._registry") / f"scaffolds/{template_name}.py.jinja").read_text()
    rendered = jinja2.Template(source).render(name="generated", cls="Generated")
    module = types.ModuleType("generated")
    exec(rendered, vars(module))
    laminae.register("generated", module.Generated)


def evaluate_task(name, **settings):
    task = laminae.build(f"task/{name}", **settings)
    task.train()
    return task.run_evaluation().metrics


@pytest.mark.parametrize(
    ("template_name", "task", "settings", "metric"),
    [
        ("layer_sensorimotor", "recognition", {"layer": "generated"}, "success_rate"),
        ("world_object", "recognition", {"world": "generated"}, "success_rate"),
        ("task_sensorimotor", "generated", {"touches": 10}, "accuracy"),
    ],
)
def test_generated_component_recognizes_every_object(template_name, task, settings, metric):
    register_scaffold(template_name)
    assert evaluate_task(task, **settings)[metric] == 1


def test_generated_closed_loop_placement_needs_fewer_touches_than_random():
    register_scaffold("placement_closed_loop")
    closed_loop, random = (
        evaluate_task("convergence", world={"objects": 20}, placement=name)["touches_to_recognise"]
        for name in ("generated", "random")
    )
    assert closed_loop < random
