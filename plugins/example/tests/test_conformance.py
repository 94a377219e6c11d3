import laminae
from laminae.testing import parametrize_with_checks


@parametrize_with_checks(
    "selector/top_votes", "selector/persistent", "scorer/sparsity", "layer/rbm", "world/variants"
)
def test_component_meets_contract_of_its_kind(check):
    check()


def test_wrapper_raises_tolerance_of_inner_selector(tmp_path):
    bare, wrapped = laminae.run(
        ["experiment=fault_tolerance", "selector=standard,persistent", "fault.probability=0.3"],
        ["scorers=[sparsity]", "workers=0", "report=false"],
        f"output={tmp_path}",
    )
    assert wrapped["success_rate"] > bare["success_rate"] + 0.3
    assert 0.9 * 40 / 4096 < wrapped["active_share"] < 3 * 40 / 4096


def test_rbm_learns_stripes(tmp_path):
    [row] = laminae.run(
        "experiment=helmholtz_demo", "layer=rbm", "report=false", f"output={tmp_path}"
    )
    assert row["kl"] < 0.5
