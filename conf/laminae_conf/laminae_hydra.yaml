# laminae's defaults for Hydra's own settings.
defaults:
  - override hydra/sweeper: laminae
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

hydra:
  # A run has one directory, `output`, and no directory for each job.
  run:
    dir: ""
  sweep:
    dir: ""
  output_subdir: null
