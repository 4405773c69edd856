defaults:
  - base
  - data: null # an experiment chooses these three
  - model: null
  - workflow: null
  - experiment: forecast
  - logger: csv
  - search: null
  - _self_

seed: 0
