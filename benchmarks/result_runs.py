"""The command of each run behind docs/results.md.

`{data}` is the folder of the data, and another run's name in braces is that run's folder.
"""

SPEEDY = "data.path={data}/speedy/*.nc"
SPEEDY_SPLIT = f"{SPEEDY} data.val_from=2003-01-01 data.test_from=2003-07-01"
ERA5 = "data.path={data}/grids/era5_global.nc"
ERA5_SPLIT = f"{ERA5} data.variables=[msl] data.val_from=2026-02-06T12 data.test_from=2026-02-14"
GFS = "data.path={data}/grids/gfs_wind.nc"
GFS_SPLIT = f"{GFS} data.val_from=2026-04-23 data.test_from=2026-04-27"
AT_850 = "data.variables=[t,u,v] data.levels=[850] max_lead_hours=24 every=10"
FRANCE = (
    "train experiment=maptyping data.path={data}/france/fields.nc data.val_from=2007-01-01 "
    "data.test_from=2008-01-01 data.observations={data}/france/synop.csv.gz "
    "data.stations={data}/france/stations.csv"
)

FILTER, LEARN = "evaluate experiment=assimilate", "train experiment=learn_filter"
ON_ERA5 = f"{ERA5} ckpt={{era5}} observations.error=1.0 observations.fraction="
ON_GFS = f"{GFS} ckpt={{gfs}} observations.error=0.1 max_lead_hours=0 observations.fraction="
ON_SPEEDY = f"{SPEEDY} ckpt={{speedy}} cycles=240 spin_up=20 max_lead_hours=0"
SONDES = (
    "observations.positions={data}/networks/radiosondes.csv observations.variables=[t,u,v,sp] "
    "observations.error={{t:1,u:2,v:2,sp:100}}"
)
SURFACE = (
    "observations.positions={data}/networks/surface.csv observations.variables=[sp] "
    "observations.error=100"
)
THESIS = (
    f"evaluate -m experiment=thesis_filters {SPEEDY} ckpt={{thesis_850}},{{unet_850}} "
    "filter.members=20 filter.radius=3 cycles=24 observations.fraction="
)
RETRIEVAL = "train experiment=retrieval perceptual=false"

RUNS = {
    "era5": f"train {ERA5_SPLIT}",
    "era5_thesis": f"train {ERA5_SPLIT} model=thesis",
    "gfs": f"train {GFS_SPLIT} max_lead_hours=24",
    "speedy": f"train {SPEEDY_SPLIT} max_lead_hours=240 every=10",
    "unet_850": f"train {SPEEDY_SPLIT} {AT_850} trainer.max_steps=600",
    "thesis_850": f"train {SPEEDY_SPLIT} {AT_850} model=thesis trainer.max_epochs=20",
    "era5_25": f"{FILTER} {ON_ERA5}0.25 max_lead_hours=0",
    "era5_5": f"{FILTER} {ON_ERA5}0.05 max_lead_hours=0",
    "era5_25_learned": f"{LEARN} {ON_ERA5}0.25",
    "era5_5_learned": f"{LEARN} {ON_ERA5}0.05",
    "gfs_25": f"{FILTER} {ON_GFS}0.25",
    "gfs_5": f"{FILTER} {ON_GFS}0.05",
    "sondes": f"{FILTER} {ON_SPEEDY} {SONDES} filter.members=40 filter.lag=4",
    "sondes_letkf": f"{FILTER} {ON_SPEEDY} {SONDES} filter=letkf filter.members=40 baselines=[]",
    "sondes_3dvar": f"{FILTER} {ON_SPEEDY} {SONDES} filter=3dvar baselines=[]",
    "sondes_4dvar": f"{FILTER} {ON_SPEEDY} {SONDES} filter=4dvar baselines=[] cycles=80",
    "sondes_learned": f"{LEARN} {ON_SPEEDY} {SONDES}",
    "sondes_year": (
        f"{FILTER} {ON_SPEEDY} {SONDES} period=val data.test_from=2003-12-31 cycles=null "
        "baselines=[]"
    ),
    "surface": f"{FILTER} {ON_SPEEDY} {SURFACE}",
    "thesis_5": f"{THESIS}0.05",
    "thesis_25": f"{THESIS}0.25",
    **{
        f"lorenz96_{name}": f"evaluate experiment=lorenz96_{name}"
        for name in ("enkf", "denkf", "etkf", "letkf", "3dvar", "4dvar")
    },
    "france": FRANCE,
    "france_reports": f"{FRANCE} data.report_ages=[6,12,24,48]",
    "france_msl": f"{FRANCE} data.variables=[msl] baselines=[]",
    "iberia": (
        "train experiment=maptyping data.path={data}/iberia/fields.nc data.val_from=1996-01-01 "
        "data.test_from=2001-01-01 data.observations={data}/iberia/precip_daily.csv.gz "
        "data.stations={data}/iberia/stations.csv"
    ),
    "rain": (
        f"{RETRIEVAL} data.path={{data}}/cyclones/typhoon_rain.nc cases=300 "
        "thresholds={{rain:[3,100]}}"
    ),
    "storms": f"{RETRIEVAL} trainer.max_steps=2000",
    "cyclones": (
        "train -m experiment=cyclone_winds data.path={data}/cyclones/era5_cyclones.nc "
        "perceptual=false data.fold=0,1,2,3,4"
    ),
    "gaps": f"train experiment=gap_filling {GFS_SPLIT} perceptual=false trainer.max_steps=2000",
    "downscaling": f"train experiment=downscaling {GFS_SPLIT} data.factor=4",
    "chain": f"evaluate experiment=warnings {ERA5} ckpt={{era5}} typing={{france_msl}} every=1",
    "chain_simulated": "evaluate experiment=warnings",
}
