"""Cortical columns that learn objects by touch (Numenta 2016; Hawkins, Ahmad & Cui 2017)."""

from laminae import Registrar, hookimpl
from laminae_plugins.cortex.active_placement import ActivePlacement
from laminae_plugins.cortex.columns import Columns
from laminae_plugins.cortex.encoders.grid_cells import GridCells
from laminae_plugins.cortex.encoders.minicolumns import Minicolumns
from laminae_plugins.cortex.encoders.patches import GenerativeEncoder, RandomProjectionEncoder
from laminae_plugins.cortex.encoders.random import RandomEncoder
from laminae_plugins.cortex.multi_segment_pooler import MultiSegmentPooler
from laminae_plugins.cortex.placements import GreedyPlacement, RandomPlacement
from laminae_plugins.cortex.pooler import FeedforwardPooler
from laminae_plugins.cortex.selectors.evidence import EvidenceSelector
from laminae_plugins.cortex.selectors.fault_tolerant import FaultTolerantSelector
from laminae_plugins.cortex.selectors.leaky_integrator import LeakyIntegratorSelector
from laminae_plugins.cortex.selectors.published import PublishedSelector
from laminae_plugins.cortex.selectors.standard import StandardSelector
from laminae_plugins.cortex.traversal_placement import TraversalPlacement

LAMINAE_API = 1


@hookimpl
def laminae_register(register: Registrar) -> None:
    """Register the columns layer and its parts."""
    register("columns", Columns)
    register("random", RandomEncoder)
    register("minicolumns", Minicolumns)
    register("feedforward", FeedforwardPooler)
    register("standard", StandardSelector)
    register("fault_tolerant", FaultTolerantSelector)
    register("published", PublishedSelector)
    register("evidence", EvidenceSelector)
    register("leaky_integrator", LeakyIntegratorSelector)
    register("active", ActivePlacement)
    register("greedy", GreedyPlacement)
    register("random", RandomPlacement)
    register("grid_cells", GridCells)
    register("traversal", TraversalPlacement)
    register("helmholtz", GenerativeEncoder)
    register("random_projection", RandomProjectionEncoder)
    register("multi_segment", MultiSegmentPooler)
