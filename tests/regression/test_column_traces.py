"""Poolers and selectors reproduce step-by-step recordings of the notebook's classes exactly."""

import json
import os
from pathlib import Path

import pytest

import laminae

PATH = Path(
    os.environ.get("LAMINAE_TRACES") or Path(__file__).parents[1] / "data/column_traces.jsonl"
)
TRACES = [json.loads(line) for line in PATH.read_text("utf-8").splitlines() if line.strip()]


def build_column(trace):
    params = trace["params"]
    names = ("cell_count", "connected_permanence", "initial_permanence", "increment", "decrement")
    common = {name: params[name] for name in names} | {"sample_size": "all"}
    pooler = laminae.build(
        "pooler/feedforward",
        input_width=params["input_width"],
        threshold=params["proximal_threshold"],
        **common,
    )
    selector = laminae.build(
        f"selector/{trace['selector']}",
        code_size=params["sdr_size"],
        lateral_widths=[params["cell_count"]] * params["lateral_inputs"],
        threshold=params["distal_threshold"],
        inhibition_factor=params["inhibition_factor"],
        **common,
    )
    return pooler, selector


def test_trace_file_is_not_empty():
    assert TRACES


@pytest.mark.parametrize("trace", TRACES)
def test_column_matches_reference_trace(trace):
    pooler, selector = build_column(trace)
    for training_object in trace["objects"]:
        selector.declare(training_object["cells"])
        for inputs in training_object["inputs"]:
            for _ in range(training_object["repeats"]):
                pooler.learn(training_object["cells"], inputs)
                selector.learn(training_object["lateral"])

    for episode in trace["episodes"]:
        selector.reset()
        for step in episode:
            assert pooler.infer(step["input"]).tolist() == step["pooled"]
            active = set(selector.infer(step["supported"], step["lateral"]).tolist())
            sent = set(selector.sent[0].tolist())
            drawn = active - set(step["active"])
            assert active == drawn | set(step["active"])
            assert sent == drawn | set(step["lateral_output"])
            draws = step.get("draws") or []
            assert len(drawn) == sum(draw["take"] for draw in draws)
            for draw in draws:
                assert len(drawn & set(draw["pool"])) == draw["take"]
