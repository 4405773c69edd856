defaults:
  - whitened_residual
  - _self_

_target_: isotach.retrieval.distilled.DistilledDiffusion
learning_rate: 1e-3
mean_share: 0.4 # of training goes to the regression alone
flow_share: 0.1 # then to the flow, and the rest to the CRPS of one step
steps: 1 # more follow the flow itself
turns: null # train on turns and mirror images; null does so unless direction or place matters
