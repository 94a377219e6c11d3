# @package _global_
# The selectors under false negatives, with three columns and with one.
defaults:
  - fault_tolerance

sweep:
  - selector: [standard, fault_tolerant, published, evidence, leaky_integrator]
    layer.columns: [3, 1]
    fault.probability: range(0,1.01,0.05)

figures:
  - &three
    name: selectors
    title: Three columns, while supported cells are dropped
    x: fault.probability
    lines: selector
    where: {layer.columns: 3}
  - <<: *three
    name: selectors_one_column
    title: One column, while supported cells are dropped
    where: {layer.columns: 1}
