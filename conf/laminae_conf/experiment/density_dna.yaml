# @package _global_
# Settings for the dna set, chosen on its validation split. Add world.train, .valid and .test.
defaults:
  - density
  - override /rule: rws

layer:
  hidden: [4]
  autoregressive: true
rule:
  lateral_l1: 6
