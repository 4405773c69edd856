# @package data
domain: Southern Alberta
box: [46.5, 55.5, -121, -106.5]
