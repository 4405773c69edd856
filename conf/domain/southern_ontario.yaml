# @package data
domain: Southern Ontario
box: [39.5, 48, -87.5, -74]
