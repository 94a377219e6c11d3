# laminae_base is generated. It holds the keys of every run, and an empty group for each slot.
# The experiment comes last, so that it can override all of those, and Hydra's settings.
defaults:
  - laminae_base
  - laminae_hydra
  - experiment: null
