# @package _global_
logger: null # metrics.csv is always written
