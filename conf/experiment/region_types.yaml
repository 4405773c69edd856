# @package _global_
# The map types of a region, with no stations: the atlas, each date's type, and frequencies.
defaults:
  - /domain: null
  - override /workflow: maptyping
  - override /data: stations
  - override /model: batch_som
  - _self_

data:
  path: ???
model:
  distance: euclidean
  rows: 3
  columns: 4
  types: null
  by_month: false
  topology: rectangular
