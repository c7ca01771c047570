# @package _global_
# The run behind `make demo`: made-up shapes, from random weights, so that nothing is downloaded.
#   python scripts/demo.py
size: 160
minutes: 1
model:
  pretrained: false
