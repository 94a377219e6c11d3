# @package _global_
# Touches to recognize one of many similar objects, with random and with chosen locations.
defaults:
  - override /task: active_sensing
  - override /world: object_families
  - override /layer: columns
  - override /encoder: random
  - override /pooler: feedforward
  - override /selector: evidence
  - override /placement: active
  - override /fault: false_negative

task:
  touches: 50
layer:
  cell_count: 16384
encoder:
  width: 65536

sweep:
  - placement: [random, active]

figures:
  - name: active_sensing
    title: The layer and an ideal observer (equal curves overlap)
    curves: Accuracy over sensations
    lines: placement
