# @package _global_
# Observations → analysis → ensemble forecast → map types of every member → flags and the site.
# At 48 h the ensemble's error should be at least 10% below a single forecast's (docs/results.md).
defaults:
  - /filter: enkf
  - /network@observations: default
  - override /data: fields
  - override /workflow: warnings
  - _self_

ckpt: null # the forecast model; on simulated data, null trains a small one
typing: null # the map types, likewise
reports: null # station weather to score against
utc_offset: null
lead_hours: 54
cycles: 200 # null is the whole test period
every: 2 # cycles between forecasts
spin_up: 8
