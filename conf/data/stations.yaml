defaults:
  - fields
  - _self_

_target_: isotach.data.stations.datamodule.StationsDataModule
observations: null # station reports
stations: null # id, name, lat, lon, for reports that have no position
utc_offset: null
precip_hours: null # null is 6, or 24 for daily totals
domain: null # a name for the site
