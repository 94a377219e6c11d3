# @package _global_
# The notebook's experiment without given locations: grid cells infer them from movement.
defaults:
  - fault_tolerance
  - override /world: grid_objects
  - override /encoder: grid_cells

world:
  objects: 10
  features: 3
