# @package _global_
# The notebook's four figures.
defaults:
  - fault_tolerance

sweep:
  - selector: [standard, fault_tolerant]
    layer.columns: [1, 2, 3, 4]
    fault.probability: range(0,1.01,0.05)
  - selector: [standard, fault_tolerant]
    selector.sample_size: [13, 20, 30, 40]
    fault.probability: range(0,1.01,0.05)

figures:
  - &by_columns
    name: standard_columns
    title: Standard selector, by number of columns
    x: fault.probability
    lines: layer.columns
    where: {selector: standard, selector.sample_size: 20}
  - &by_sample
    name: standard_sample_size
    title: Standard selector, by distal sample size
    x: fault.probability
    lines: selector.sample_size
    where: {selector: standard, layer.columns: 3}
  - <<: *by_columns
    name: fault_tolerant_columns
    title: Fault-tolerant selector, by number of columns
    where: {selector: fault_tolerant, selector.sample_size: 20}
  - <<: *by_sample
    name: fault_tolerant_sample_size
    title: Fault-tolerant selector, by distal sample size
    where: {selector: fault_tolerant, layer.columns: 3}
