# @package _global_
# Twelve hidden units learn stripes almost exactly: wake-sleep initializes, and rws fine-tunes.
defaults:
  - helmholtz_demo
  - override /warm_start: wake_sleep
  - override /rule: rws

world:
  train_size: 120000
layer:
  hidden: [1, 3, 8]
rule:
  samples: 10
  batch_size: 100
  epochs: 2
  rate: 0.1
  beta2: 0.99
