"""The tables of docs/results.md.

Each is its corner's text, what all its cells share, its rows and its columns. The last three give
values for the columns of `scores.csv`, and the name of a `run`.
"""

OWN = {"baseline": False}
ANALYSIS = {"stage": "analysis", "metric": "rmse"}
FILTER = {"model": "unet+enkf"}
RATIO = {"metric": "spread_ratio"}
SPEEDY = {"gh_500": "m", "t_850": "K", "u_500": "m/s", "sp": "Pa", "t2m": "K"}
RAIN = {
    f"≥ {x} mm": {"event": f"precip_{name}"}
    for x, name in {1: "wet", 10: "subsevere", 20: "severe"}.items()
}
EVENTS = RAIN | {
    f"≤ {x} mi": {"event": f"visibility_{name}"}
    for x, name in {1: "subsevere", 0.5: "severe"}.items()
}
SKILL = {"metric": "bss", "lead_hours": None}
ESTIMATE = {"stage": "estimate", "variable": None, "units": "1"}
MEMBER = {"stage": "member"}


def leads(*hours):
    return {f"{x} h": {"lead_hours": x} for x in hours}


def models(*names, label="`{}`", **shared):
    return {label.format(name): {"model": name} | shared for name in names}


def variables(units):
    return {f"`{name}` ({unit})": {"variable": name} for name, unit in units.items()}


TABLES = {
    "ERA5 forecasts": (
        "ERA5 `msl` (Pa)",
        {"run": "era5", "metric": "rmse"},
        models("unet")
        | models("thesis", run="era5_thesis")
        | models("persistence", "climatology")
        | {"spread/error of `unet`": OWN | RATIO},
        leads(6, 24, 72, 120),
    ),
    "GFS forecasts": (
        "GFS (m/s)",
        {"run": "gfs", "metric": "rmse"},
        models("unet", "persistence"),
        {
            f"`{name}`, {hours} h": {"variable": name, "lead_hours": hours}
            for name in ("u10", "v10")
            for hours in (6, 24)
        },
    ),
    "SPEEDY forecasts": (
        "`gh_500` (m)",
        {"run": "speedy", "variable": "gh_500"},
        models("unet", "persistence", "climatology", label="RMSE of `{}`", metric="rmse")
        | models("unet", "climatological_ensemble", label="CRPS of `{}`", metric="crps")
        | {"spread/error of `unet`": OWN | RATIO},
        leads(24, 72, 120, 240),
    ),
    "even networks": (
        "observed",
        ANALYSIS,
        {f"ERA5 `msl` (Pa), {x}%": {"run": f"era5_{x}"} for x in (25, 5)}
        | {
            f"GFS `{name}` (m/s), {x}%": {"run": f"gfs_{x}", "variable": name}
            for name in ("u10", "v10")
            for x in (25, 5)
        },
        models("unet+enkf", "no_model") | {"spread/error": OWN | RATIO},
    ),
    "radiosondes": (
        "radiosondes",
        ANALYSIS | {"run": "sondes"},
        {
            "`enkf`, 40 members": FILTER,
            "its spread/error": FILTER | RATIO,
            "its smoother, `filter.lag=4`": FILTER | {"stage": "smoothed"},
            "`letkf`, 40 members": OWN | {"run": "sondes_letkf"},
            "`3dvar`": OWN | {"run": "sondes_3dvar"},
            "`4dvar`": OWN | {"run": "sondes_4dvar"},
            **models("no_model", "free_run"),
            "`enkf`, 20 members, for a year": OWN | {"run": "sondes_year"},
        },
        variables(SPEEDY),
    ),
    "radiosondes by region": (
        "`gh_500`",
        ANALYSIS | FILTER | {"run": "sondes", "variable": "gh_500"},
        {"RMSE (m)": {}, "spread/error": RATIO},
        {name: {"region": name} for name in ("north", "tropics", "south")},
    ),
    "surface pressure": (
        "surface pressure alone",
        ANALYSIS | {"run": "surface"},
        {"`enkf`, 20 members": FILTER, "its spread/error": FILTER | RATIO}
        | models("no_model")
        | {"climatology": {"run": "speedy", "model": "climatology", "stage": "forecast"}},
        variables(SPEEDY),
    ),
    "learned filters": (
        "analysis RMSE",
        ANALYSIS,
        {f"ERA5 `msl` (Pa), {x}%": {"run": f"era5_{x}_learned"} for x in (25, 5)}
        | {
            f"SPEEDY {label}, radiosondes": x | {"run": "sondes_learned"}
            for label, x in list(variables(SPEEDY).items())[:4]
        },
        {"learned": OWN} | models("untrained"),
    ),
    "Lorenz-96": (
        "filter",
        ANALYSIS | OWN,
        {"analysis RMSE": {}},
        {
            f"`{name}`": {"run": f"lorenz96_{name}"}
            for name in ("enkf", "denkf", "etkf", "letkf", "3dvar", "4dvar")
        },
    ),
    "thesis": (
        "model+filter",
        ANALYSIS,
        models(
            *(
                f"{model}+{name}"
                for name in ("enkf", "modified_cholesky", "thesis")
                for model in ("unet", "thesis")
            )
        ),
        {
            f"`{name}`, {x}%": {"run": f"thesis_{x}", "variable": name}
            for x in (25, 5)
            for name in "tuv"
        },
    ),
    "France": (
        "France, the fields alone",
        SKILL | {"run": "france"},
        models("soft_som", "gradient_som", "euclidean_som", "analogues", "mlp"),
        EVENTS,
    ),
    "French reports": (
        "France, with the latest reports",
        SKILL | {"run": "france_reports"},
        {f"`soft_som`, {x} h old": {"model": "soft_som", "lead_hours": x} for x in (6, 12, 24, 48)}
        | {"`soft_som`, no report": {"model": "soft_som"}}
        | models(
            *("mlp", "gradient_som", "report_network", "persistence"),
            label="`{}`, 6 h old",
            lead_hours=6,
        ),
        EVENTS,
    ),
    "Iberia": (
        "Iberia, daily totals",
        SKILL | {"run": "iberia"},
        models("soft_som", "gradient_som", "mlp"),
        RAIN,
    ),
    "typhoon rain": (
        "rain (counts)",
        {"run": "rain", "variable": "rain", "stage": "estimate", "units": "unscaled"},
        {
            "CRPS": {"metric": "crps"},
            "RMSE of the mean": {"metric": "rmse"},
            "spread/error": RATIO | {"units": "1"},
            "a member's `gradient_ratio`": MEMBER | {"metric": "gradient_ratio", "units": "1"},
            "a member's `frequency_bias` above 3": MEMBER
            | {"metric": "frequency_bias", "event": "above 3", "units": "1"},
        },
        models("cddpm", "climatology"),
    ),
    "other retrievals": (
        "scaled",
        ESTIMATE | OWN,
        {
            "CRPS": {"metric": "crps"},
            "RMSE of the mean": {"metric": "rmse"},
            "spread/error": RATIO,
            "a member's `spectrum_factor`": MEMBER | {"metric": "spectrum_factor"},
        },
        {
            "simulated storms": {"run": "storms"},
            "ERA5 cyclones": {"run": "cyclones"},
            "GFS gaps": {"run": "gaps"},
        },
    ),
    "downscaled winds": (
        "GFS, coarsened four times",
        {"run": "downscaling", "stage": "estimate", "metric": "rmse", "units": "m s-1"},
        models("cddpm", "bicubic", "bilinear", label="RMSE of `{}` (m/s)")
        | {
            "spread/error": OWN | RATIO | {"units": "1"},
            "a member's `spectrum_factor`": MEMBER | {"metric": "spectrum_factor", "units": "1"},
        },
        {f"`{name}`": {"variable": name} for name in ("u10", "v10")},
    ),
    "ERA5 chain": (
        "RMSE",
        {"run": "chain", "metric": "rmse"},
        models("ensemble", "single_forecast", "climatology"),
        leads(0, 12, 24, 36, 48, 54),
    ),
    "simulated chain": (
        "Brier skill for 1 mm",
        {"run": "chain_simulated", "metric": "bss"} | RAIN["≥ 1 mm"],
        models("ensemble", "single_forecast"),
        leads(0, 12, 24, 36, 48, 54),
    ),
}
