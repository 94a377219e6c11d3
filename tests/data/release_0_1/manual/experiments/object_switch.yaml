# @package _global_
# How many touches the columns need to let go of one object and take up the next.
defaults:
  - fault_tolerance
  - override /task: object_switch
