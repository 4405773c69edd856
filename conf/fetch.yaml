defaults:
  - base
  - _self_

workflow:
  fetch: isotach.workflows.fetch.fetch
source: ??? # ncep2, weatherbench2, arco or asos
start: ???
end: ???
variables: null
stations: null # for asos
# For ERA5:
levels: null
box: null # [south, north, west, east]
step_hours: 6
url: null # a mirror, or another Zarr store
