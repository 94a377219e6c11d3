# @package _global_
# Numenta's notebook: columns recognise objects while supported cells are dropped.
defaults:
  - override /task: recognition
  - override /world: random_objects
  - override /layer: columns
  - override /encoder: random
  - override /pooler: feedforward
  - override /selector: standard
  - override /placement: greedy
  - override /fault: false_negative

layer:
  columns: 3
