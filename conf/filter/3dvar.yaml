_target_: isotach.assimilation.variational.ThreeDVar
lead: 8 # B is that of the errors of forecasts of so many steps; 0 is the climatological one
samples: 128
scale: 1.0 # a factor on B
cutoff_km: null # null follows those errors and the observations' spacing; inf is none
first_spread: null # null starts from a random earlier state
