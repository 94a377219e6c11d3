# @package _global_
# A density estimator for your own binary patterns: add world.train=FILE.
# The auto fields are selected on the validation split, unless layer.hidden or rule.epochs is set.
defaults:
  # Adds layer/helmholtz_auto for helmholtz. Another layer keeps its own value of hidden.
  - optional /layer@_global_: ${layer}_auto
  - override /task: density
  - override /world: pattern_file
  - override /layer: helmholtz
  - override /rule: rws_auto

save: if_possible
