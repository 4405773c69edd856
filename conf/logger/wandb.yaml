_target_: isotach.runs.tracking.WeightsAndBiases
project: isotach
entity: null
offline: true # false sends the run to your account
