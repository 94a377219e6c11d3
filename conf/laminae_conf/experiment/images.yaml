# @package _global_
# Columns learn labelled images patch by patch, and classify others by touch.
defaults:
  - override /task: classification
  - override /world: image_file
  - override /layer: columns
  - override /encoder: helmholtz
  - override /rule: rws
  - override /pooler: multi_segment
  - override /selector: leaky_integrator
  - override /placement: random
  - override /fault: false_negative

layer:
  code_size: 101  # odd and large, so that two classes rarely tie
rule:
  epochs: 4
  rate: 0.01
  averaging: 0.99
# For placement=active and selector=evidence. Every test image is of one learned class.
placement:
  revisit_weight: 0
selector:
  unknown: 0
  change: 1.0e-6
