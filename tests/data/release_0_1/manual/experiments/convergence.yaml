# @package _global_
# Hawkins, Ahmad & Cui 2017, figure 4: touches needed to settle on one object.
defaults:
  - override /task: convergence
  - override /world: random_objects
  - override /layer: columns
  - override /encoder: minicolumns
  - override /pooler: feedforward
  - override /selector: published
  - override /placement: random

world:
  objects: 100
  features: 5
pooler:
  sample_size: 10
  threshold: 6  # reproduces figures 4A and 4B, where 5 does not: see docs/columns.md
  connect_at_equal: true
selector:
  initial_permanence: 0.41
