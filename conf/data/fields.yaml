_target_: isotach.data.datamodule.FieldsDataModule
path: null # a file, a Zarr store or a glob; null is the simulated atmosphere
variables: null # null takes all
levels: null
box: null # [south, north, west, east]
spacing: null # in degrees: interpolate any grid, also a projected one, to the box
select: null # one value of each further dimension, such as {member:0}
units: null # where the file states none, or the wrong ones: {z:"m2 s-2"}
val_from: null # without dates, the cut is 70/15/15
test_from: null
batch_size: null # null follows the size of the grid
epoch_batches: null # null is one pass
same_hour_batches: false
memory_gb: 2 # larger data is read from disk as it is needed
