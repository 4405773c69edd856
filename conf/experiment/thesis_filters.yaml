# @package _global_
# The thesis's experiment, as one sweep: isotach evaluate -m experiment=thesis_filters ckpt=…
# A setting on the command line replaces its list below.
defaults:
  - assimilate
  - _self_

observations:
  error: 0.01
cycles: 60
baselines: []
max_lead_hours: 0
hydra:
  sweeper:
    params:
      filter: thesis,modified_cholesky,enkf
      filter.members: 20,40,60,80,100
      filter.radius: 3,5,10,15,30
      observations.fraction: 0.05,0.07,0.11,0.25
