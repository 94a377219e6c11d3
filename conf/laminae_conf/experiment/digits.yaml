# @package _global_
# The images experiment, on the 8 x 8 digits that scikit-learn bundles.
defaults:
  - images
  - override /world: digits

encoder:
  input_levels: 3
