defaults:
  - 3dvar
  - _self_

_target_: isotach.assimilation.variational.FourDVar
window: 2 # steps
iterations: 20
