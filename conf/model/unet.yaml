# Two families have a U-Net.
defaults:
  - unet: ${workflow}
