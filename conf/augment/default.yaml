# Albumentations transforms, applied from top to bottom; p=0 turns one off. Add any other with
#   +augment.blur={_target_:albumentations.Blur,p:0.1}
# Those marked `heavy` are left out of the final part of training, whose length is data.calm_share.
zoom_out:
  _target_: detector.data.augment.crops.ZoomOut
  heavy: true
  max_ratio: 2.0
  p: 0.0
crop:
  _target_: detector.data.augment.crops.IoUConstrainedCrop
  heavy: true
  scale: [0.3, 1.0]
  p: 0.5
mosaic:
  _target_: detector.data.augment.placing.Mosaic
  heavy: true
  zoom: [0.56, 1.4]
  p: 0.6
place:
  _target_: detector.data.augment.placing.Place
  zoom: [0.8, 1.25]
  shift: 0.05
  p: 1.0
mixup:
  _target_: detector.data.augment.placing.MixUp
  heavy: true
  p: 0.0
auto:
  _target_: detector.data.augment.auto.AutoAugment
  heavy: true
  policy: # the policy that Zoph et al. learned; each step is [operation, probability, magnitude]
    - [[translate_x, 0.6, 4], [equalize, 0.8, 10]]
    - [[translate_y_in_boxes, 0.2, 2], [cutout, 0.8, 8]]
    - [[sharpness, 0.0, 8], [shear_x, 0.4, 0]]
    - [[shear_y, 1.0, 2], [translate_y_in_boxes, 0.6, 6]]
    - [[rotate, 0.6, 10], [colour, 1.0, 6]]
  p: 0.0
flip:
  _target_: albumentations.HorizontalFlip
  heavy: true # so that the end of training can tell mirror-image classes apart, such as left and right
  p: 0.5
colour:
  _target_: detector.data.augment.colour.Colour
  brightness: 0.2
  contrast: 0.2
  saturation: 0.3
  hue: 0.015
  p: 1.0
