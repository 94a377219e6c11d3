# @package _global_
# Kirby's demo: a 1-4-9 Helmholtz machine learns stripes by wake-sleep.
defaults:
  - override /task: divergence
  - override /world: stripes
  - override /layer: helmholtz
  - override /rule: wake_sleep
