# rws, with the batch size, the rate and the priors selected together with layer.hidden=auto.
# As a preset, these values do not reach another rule that has fields of the same names.
name: rws
batch_size: auto
rate: auto
l1: auto
l2: auto
lateral_l1: auto
l1_concavity: auto
