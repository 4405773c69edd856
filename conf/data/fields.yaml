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
static: null # maps that a model sees; null is all that have no time
forcing: null # variables that are known in advance
diagnostic: null # variables that are predicted, but not fed back
bounds: null # such as {pr:[0,null]}; null follows the CF name and the training data
boundary_cells: null # the width of the rim that a regional model takes from outside
batch_size: null # null follows the size of the grid, and the device
epoch_batches: null # null is one pass
same_hour_batches: false
memory_gb: 2 # larger data is read from disk as it is needed
workers: null # processes that read ahead; null is 2 for data on disk, and else 0
prefetch: null # batches for each worker; null is 2
pin_memory: null # null is true on a GPU
