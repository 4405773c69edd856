_target_: isotach.maptyping.soft_som.SoftSOMTyping
_partial_: true
rows: 8
columns: 8
temperature: 0.3
order: 0.0005
width: 256
dimensions: 4
region_km: 300
dropout: 0.45
learning_rate: 3e-3
weight_decay: 1.0
report_weight: 0.9 # with data.report_ages, a report counts for this × exp(−age / report_hours)
report_hours: 48
