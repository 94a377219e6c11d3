# @package _global_
# A linear classifier predicts the world's labels from the layer's representation.
defaults:
  - override /task: linear_probe
  - override /world: shifter
  - override /layer: helmholtz
  - override /rule: rws

layer:
  hidden: [8, 100]
rule:
  epochs: 5
  rate: 0.02
