_target_: isotach.runs.tracking.TensorBoard
