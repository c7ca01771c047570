# @package _global_
# Pascal VOC on a laptop's CPU, on a stronger backbone that stays frozen; docs/benchmarks.md has the result.
#   detector train +experiment=voc_accurate data.root=VOCdevkit
#   detector evaluate +experiment=voc_accurate weights=runs/train-1/best.ckpt data.root=VOCdevkit split=test
defaults:
  - voc_quick
  - _self_
  - override /model: convnext_tiny

minutes: 40
freeze: 5
