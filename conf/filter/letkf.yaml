defaults:
  - enkf
  - _self_

_target_: isotach.assimilation.filters.LETKF
