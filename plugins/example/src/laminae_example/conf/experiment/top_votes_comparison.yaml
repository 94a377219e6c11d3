# @package _global_
defaults:
  - fault_tolerance
  - override /world: variants

sweep:
  - selector: [standard, fault_tolerant, top_votes]
    fault.probability: range(0,0.51,0.1)
    seed: range(3)
