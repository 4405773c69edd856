# What every command shares.
defaults:
  - trainer: auto
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

out: null # a new folder under ./runs
overwrite: false
resume: false

hydra:
  run:
    dir: . # the job makes its own folder, once its input has been checked
  sweep:
    dir: ${out}
    subdir: .
  output_subdir: null
  help:
    template: |
      Usage: isotach ${hydra.job.config_name} [-m] [GROUP=CHOICE …] [SETTING=VALUE …]

      Groups:
      $APP_CONFIG_GROUPS
      Settings:
      $CONFIG
