defaults:
  - enkf
  - _self_

_target_: isotach.assimilation.filters.LETKF
regulated: true # false tapers the inverse error variances as they are
