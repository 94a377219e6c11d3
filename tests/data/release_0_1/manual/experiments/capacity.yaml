# @package _global_
# Hawkins, Ahmad & Cui 2017, figure 5: how many objects a column can tell apart.
defaults:
  - convergence
  - override /task: capacity

world:
  objects: 400
  features: 5000
  location_pool: 5000
pooler:
  threshold: 5
encoder:
  sample_size: 24
  threshold: 12
  matching_threshold: 12
  primed_threshold: 12
selector:
  threshold: 18
