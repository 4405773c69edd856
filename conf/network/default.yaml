_target_: isotach.assimilation.networks.Network
fraction: 0.25 # a random share of the grid points
redraw: true # anew in each cycle
spacing: null # or every so many rows and columns
positions: null # or [[lat, lon], ...], or a CSV file
variables: null # null observes all
error: null # in the file's units; null is 5% of each variable's standard deviation
path: null # real observations: a table, or station reports
stations: null
utc_offset: null
window_hours: null # how far from its cycle an observation may lie; null is 3
withhold: 0.0 # the share of real sites that is only scored
gross_error: 5.0 # standard deviations from the background; null rejects none
