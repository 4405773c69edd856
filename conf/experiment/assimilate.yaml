# @package _global_
# Cycle a filter with a trained model, on real observations or noisy samples of the data.
# ERA5 msl (docs/results.md): analysis RMSE at most 0.75 hPa at 25% observed, and 1.8 hPa at 5%.
defaults:
  - /filter: enkf
  - override /workflow: assimilate
  - override /data: fields
  - _self_

ckpt: ??? # for evaluate
observations:
  _target_: isotach.assimilation.networks.Network
  fraction: 0.25 # a random share of the grid points
  redraw: true # anew in each cycle
  spacing: null # or every so many rows and columns
  positions: null # or [[lat, lon], ...], or a CSV file
  variables: null # null observes all
  error: null # in the file's units; null is 5% of each variable's standard deviation
  path: null # real observations: a table, or station reports
  stations: null
  utc_offset: null
  window_hours: null # how far from its cycle an observation may lie; null is 3
  withhold: 0.0 # the share of real sites that is only scored
  gross_error: 5.0 # standard deviations from the background; null rejects none
baselines: [no_model, free_run]
max_lead_hours: 24 # of the ensemble forecast from each analysis
continue_from: null # the folder of an earlier run
period: test # val, for tuning
cycles: null # null is the whole period
spin_up: 8 # cycles left out of the scores
