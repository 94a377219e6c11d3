# @package _global_
# Settings for the nips set, chosen on its validation split. Add world.train, .valid and .test.
defaults:
  - density
  - override /rule: rws

layer:
  hidden: [10, 50, 150]
  autoregressive: true
rule:
  samples: 10
  rate: 0.001
  l2: 1
  lateral_l1: 7
