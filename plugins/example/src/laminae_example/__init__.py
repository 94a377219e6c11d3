"""A third-party package for laminae: selectors, a scorer, a layer, a world and an experiment."""

from pathlib import Path

from laminae import Registrar, hookimpl
from laminae_example.persistent import Persistent
from laminae_example.rbm import Rbm
from laminae_example.sparsity import Sparsity
from laminae_example.top_votes import TopVotes
from laminae_example.variants import Variants

LAMINAE_API = 1


@hookimpl
def laminae_register(register: Registrar) -> None:
    """Register this package's components. laminae finds this module through its entry point."""
    register("top_votes", TopVotes)
    register("persistent", Persistent)
    register("sparsity", Sparsity)
    register("rbm", Rbm)
    register("variants", Variants)
    register.configs(Path(__file__).parent / "conf")
