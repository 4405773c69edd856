# @package data
domain: Southern Baffin Island
box: [60, 69, -81, -58]
