train: isotach.workflows.forecast.train_forecast
evaluate: isotach.workflows.forecast.evaluate_forecast
