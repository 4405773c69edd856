# What every command shares.
out: runs/${now:%Y%m%d-%H%M%S-%f}
overwrite: false
trainer: # any argument of lightning.Trainer
  accelerator: auto

hydra:
  run:
    dir: . # the job makes its own folder, once its input has been checked
  sweep:
    dir: ${out}
  output_subdir: null
  help:
    template: |
      Usage: isotach ${hydra.job.config_name} [-m] [GROUP=CHOICE …] [SETTING=VALUE …]

      Groups:
      $APP_CONFIG_GROUPS
      Settings:
      $CONFIG
