defaults:
  - fields
  - _self_

_target_: isotach.data.stations.datamodule.StationsDataModule
observations: null # station reports; without them, the region is typed alone
stations: null # id, name, lat, lon, for reports that have no position
utc_offset: null
precip_hours: null # null is 6, or 24 for daily totals
events: null # your own: '+data.events.frost={column:temperature_k,below:273.15}'
report_ages: null # [6] also learns from reports that are 6 h older than the field, or more
by_value: null # variables that count by value, not only by gradient; null is all but pressure and height
refit: true # fit on the validation period too
domain: null # a name for the site
