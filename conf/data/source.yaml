root: null # a VOC, COCO or YOLO data set as it lies on disk: its folder, or its data.yaml
format: auto # voc, coco or yolo, where the folder holds labels in more than one
train: null # a folder, a list of images or a COCO file, in place of the split that is found
val: null
test: null
names: null # a file with one class a line, or [cat,dog], in place of the classes that are found
unlabelled: auto # images without labels: skip or background. auto follows the format's convention
val_share: 0.1 # held out where the set has no val split of its own; 0 validates on the training images
train_split: train # the split to train on
download: null # voc: with no root, fetch Pascal VOC into ./data
