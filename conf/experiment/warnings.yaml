# @package _global_
# Observations → analysis → ensemble forecast → map types of every member → flags and the site.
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
cycles: 800 # null is the whole test period
every: null # cycles between forecasts; null gives about 100 forecasts, at least 2 cycles apart
spin_up: 8
