# @package _global_
# Whether columns recognize the objects that they learned, and reject those that they did not.
defaults:
  - fault_tolerance
  - override /task: novelty
  - override /selector: evidence
