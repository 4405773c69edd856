# @package _global_
# Cycle a filter with a trained model, on real observations or noisy samples of the data.
# ERA5 msl (docs/results.md): analysis RMSE at most 0.75 hPa at 25% observed, and 1.8 hPa at 5%.
defaults:
  - /filter: enkf
  - /network@observations: default
  - override /workflow: assimilate
  - override /data: fields
  - _self_

ckpt: ??? # for evaluate
baselines: [no_model, free_run]
max_lead_hours: 24 # of the ensemble forecast from each analysis
continue_from: null # the folder of an earlier run
write_members: null # true puts the members of every cycle in analysis.nc
period: test # val, for tuning
cycles: null # null is the whole period
spin_up: 8 # cycles left out of the scores
