# @package _global_
# helmholtz, with an architecture that the rule selects on the validation split.
layer:
  name: helmholtz
  hidden: auto
  autoregressive: auto
