"""A framework for brain-inspired learning experiments. This module is the whole public API.

Each name is imported lazily, on first use, which keeps the start-up of a command fast.
"""

import time

lazy from laminae._components.checkpoint import Checkpoint
lazy from laminae._components.component import Component
lazy from laminae._components.config import AFTER_TRAINING, Config, InputFile, Probability
lazy from laminae._components.context import Context
lazy from laminae._components.errors import ContractError, UserError, format_suggestion
lazy from laminae._components.events import TrainingEvent
lazy from laminae._components.integers import validate_integer
lazy from laminae._components.seeds import Seed, draw_uniform_at, should_select, splitmix64, uniform
lazy from laminae._components.slots import Slot
lazy from laminae._components.state import State
lazy from laminae._config.application import store_configs
lazy from laminae._execution.run import run
lazy from laminae._interfaces.callback import Callback
lazy from laminae._interfaces.encoder import Encoder, Sensation, Touch
lazy from laminae._interfaces.episodes import Episode, TouchOutput, run_episodes
lazy from laminae._interfaces.fault import Fault
lazy from laminae._interfaces.generative_layer import (
    Examples,
    GenerativeLayer,
    LogProbability,
    PatternObservation,
)
lazy from laminae._interfaces.layer import Layer
lazy from laminae._interfaces.object_world import Object, ObjectWorld
lazy from laminae._interfaces.pattern_world import (
    Distribution,
    KnownWorld,
    KnownWorldConfig,
    PatternWorld,
    Splits,
)
lazy from laminae._interfaces.placement import Placement, PlacementBatch, PlacementState
lazy from laminae._interfaces.pooler import Pooler
lazy from laminae._interfaces.result import Curves, Exhibit, Images, Line, Metric, Result, Table
lazy from laminae._interfaces.rows import Row, group_rows
lazy from laminae._interfaces.scorer import Scorer
lazy from laminae._interfaces.selector import Choice, Selector, SelectorConfig, Step
lazy from laminae._interfaces.sensorimotor_layer import Sensing, SensorimotorLayer, Signals
lazy from laminae._interfaces.task import Task
lazy from laminae._interfaces.world import MISSING_BIT, Dataset, ExampleSpec, SplitName, World
lazy from laminae._interfaces.wrapper_selector import WrapperSelector
lazy from laminae._jit.kernel import Array, kernel
lazy from laminae._registry.construction import build
lazy from laminae._registry.hooks import API_VERSION, hookimpl
lazy from laminae._registry.kinds import Kind
lazy from laminae._registry.registrar import Registrar
lazy from laminae._registry.registry import add_plugin, register
lazy from laminae._reporting.markers import CONDITION
lazy from laminae._sparse.activity import Activity, IndexLike, Indices
lazy from laminae._sparse.segments import Segments
lazy from laminae._sparse.synapse_config import Overlap, SampleSize, SynapseConfig
lazy from laminae._storage.file_cache import cache_by_file_stat
lazy from laminae._storage.layers import load, save
lazy from laminae._storage.results import Results

_IMPORTED = time.time()

__all__ = [
    "AFTER_TRAINING",
    "API_VERSION",
    "CONDITION",
    "MISSING_BIT",
    "Activity",
    "Array",
    "Callback",
    "Checkpoint",
    "Choice",
    "Component",
    "Config",
    "Context",
    "ContractError",
    "Curves",
    "Dataset",
    "Distribution",
    "Encoder",
    "Episode",
    "ExampleSpec",
    "Examples",
    "Exhibit",
    "Fault",
    "GenerativeLayer",
    "Images",
    "IndexLike",
    "Indices",
    "InputFile",
    "Kind",
    "KnownWorld",
    "KnownWorldConfig",
    "Layer",
    "Line",
    "LogProbability",
    "Metric",
    "Object",
    "ObjectWorld",
    "Overlap",
    "PatternObservation",
    "PatternWorld",
    "Placement",
    "PlacementBatch",
    "PlacementState",
    "Pooler",
    "Probability",
    "Registrar",
    "Result",
    "Results",
    "Row",
    "SampleSize",
    "Scorer",
    "Seed",
    "Segments",
    "Selector",
    "SelectorConfig",
    "Sensation",
    "Sensing",
    "SensorimotorLayer",
    "Signals",
    "Slot",
    "SplitName",
    "Splits",
    "State",
    "Step",
    "SynapseConfig",
    "Table",
    "Task",
    "Touch",
    "TouchOutput",
    "TrainingEvent",
    "UserError",
    "World",
    "WrapperSelector",
    "add_plugin",
    "build",
    "cache_by_file_stat",
    "draw_uniform_at",
    "format_suggestion",
    "group_rows",
    "hookimpl",
    "kernel",
    "load",
    "register",
    "run",
    "run_episodes",
    "save",
    "should_select",
    "splitmix64",
    "store_configs",
    "uniform",
    "validate_integer",
]
