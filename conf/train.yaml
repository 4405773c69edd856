defaults:
  - base
  - experiment: forecast
  - _self_

seed: 0
