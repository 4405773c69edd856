"""GRIB messages on a grid of 3×4 points."""

import eccodes
import numpy as np


def message(name, value, level=("surface", 0), date=20200101, hour=0, step=0, edition=2, **more):
    handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
    keys = {"Ni": 4, "Nj": 3, "dataDate": date, "dataTime": 100 * hour, "step": step}
    keys |= {"latitudeOfFirstGridPointInDegrees": 20, "latitudeOfLastGridPointInDegrees": 0}
    keys |= {"longitudeOfFirstGridPointInDegrees": 0, "longitudeOfLastGridPointInDegrees": 30}
    keys |= {"iDirectionIncrementInDegrees": 10, "jDirectionIncrementInDegrees": 10}
    keys |= {"shortName": name} if isinstance(name, str) else {"parameterNumber": name}
    keys |= {"typeOfLevel": level[0], "level": level[1]} if name not in ("2t", "msl", "tp") else {}
    for key, setting in (keys | more).items():
        eccodes.codes_set(handle, key, setting)
    eccodes.codes_set_values(handle, value + np.repeat([2.0, 1, 0], 4))
    return eccodes.codes_get_message(handle)
