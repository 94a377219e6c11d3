# @package _global_
# Lewis, Purdy, Ahmad & Hawkins 2019: recognition from features and displacements alone.
defaults:
  - override /task: path_integration
  - override /world: grid_objects
  - override /layer: columns
  - override /encoder: grid_cells
  - override /pooler: feedforward
  - override /selector: standard
  - override /placement: traversal
