_target_: isotach.workflows.tracking.TensorBoard
