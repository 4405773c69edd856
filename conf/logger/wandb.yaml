_target_: isotach.workflows.tracking.WeightsAndBiases
project: isotach
entity: null
offline: true # false sends the run to your account
