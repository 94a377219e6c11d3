# @package _global_
# All five selectors under false negatives, without given locations.
defaults:
  - grid_fault_tolerance

sweep:
  - selector: [standard, fault_tolerant, published, leaky_integrator, evidence]
    layer.columns: [3, 1]
    fault.probability: range(0,1.01,0.05)

figures:
  - &three
    name: grid_selectors
    title: Three columns with grid cells, while supported cells are dropped
    x: fault.probability
    lines: selector
    where: {layer.columns: 3}
  - <<: *three
    name: grid_selectors_one_column
    title: One column with grid cells, while supported cells are dropped
    where: {layer.columns: 1}
