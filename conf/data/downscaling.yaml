_target_: isotach.data.pairs.downscaling.DownscalingDataModule
path: null # the fine fields; null is the simulated atmosphere
coarse: null # the same variables on a coarser grid
factor: null # or, make the coarse fields as means of so many by so many points
local_climate: true # learn how each fine point departs from interpolation
variables: null
levels: null
box: null
select: null
units: null
static: null # maps of the fine file, such as orography; null is all that have no time
bounds: null # such as {pr:[0,null]}; null follows the CF name and the data
val_from: null
test_from: null
patch: 64 # fine points a side
patches: 256 # in validation, and in the test
batch_size: null # null is 8, or 32 on a GPU
epoch_batches: 100
memory_gb: 2
workers: null # processes that read ahead; null is 2 for data on disk, and else 0
prefetch: null # batches for each worker; null is 2
pin_memory: null # null is true on a GPU
