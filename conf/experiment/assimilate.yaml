# @package _global_
# Cycle a filter with a trained model, on noisy observations of the data.
# ERA5 msl (docs/results.md): analysis RMSE at most 0.90 hPa at 25% observed, and 2.2 hPa at 5%.
defaults:
  - /filter: enkf
  - override /workflow: assimilate
  - override /data: fields
  - _self_

observations:
  _target_: isotach.assimilation.networks.Network
  fraction: 0.25 # a random share of the grid points
  redraw: true # anew in each cycle
  spacing: null # or every so many rows and columns
  positions: null # or [[lat, lon], ...], or a CSV file
  variables: null # null observes all
  error: null # in the file's units; null is 5% of each variable's standard deviation
period: test # val, for tuning
cycles: null # null is the whole period
spin_up: 8 # cycles left out of the scores
