# @package _global_
defaults:
  - fault_tolerance
  - override /selector: fault_tolerant

fault:
  duration: test

sweep:
  - layer.columns: [1, 3]
    fault.probability: range(0,0.5,0.1)
  - selector: evidence
    fault.probability: range(0,0.5,0.1)

figures:
  - name: dead_cells
    title: Dead cells
    x: fault.probability
    lines: [selector, layer.columns]
