# @package data
domain: Mackenzie valley
box: [59.5, 70, -135, -115]
