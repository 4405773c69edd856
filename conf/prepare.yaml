defaults:
  - base
  - _self_

workflow:
  prepare: isotach.workflows.prepare.prepare
archive: ??? # Digital Typhoon, of any version
era5: ??? # a file, a Zarr store or a glob
box: [18.9037, 28.9037, 116.0794, 126.0794] # south, north, west, east: Taiwan
size: 64 # pixels a side
variables: null # null is u10, v10, sp and t2m if they are there, or else all
storms: null # null takes all
margin: 0 # degrees by which a storm's centre may lie outside the box
min_coverage: 0.5 # the share of the box that an image must show
pixel_km: null # null follows the release
resume: true
channel: "1"
