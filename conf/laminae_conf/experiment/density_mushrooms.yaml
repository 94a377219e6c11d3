# @package _global_
# Settings for the mushrooms set, chosen on its validation split. Add world.train, .valid and .test.
defaults:
  - density
  - override /rule: rws

layer:
  hidden: [10, 20, 40, 100]
  autoregressive: false
rule:
  samples: 10
  batch_size: 50
  epochs: 2000
  rate: 0.006
  l1: 0.05
  valid_samples: 200
task:
  samples: 5000
