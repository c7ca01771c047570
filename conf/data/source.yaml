root: null # a data set as it lies on disk: its folder, data.yaml, label file or .zip. [a,b] joins several by class name
format: auto # yolo, voc, coco, labelme, cvat, label_studio or csv, where a folder holds different labels in several
train: null # a folder, a list of images or a label file, in place of the split that is found
val: null
test: null
names: null # a file with one class a line, or [cat,dog], in place of the class names that are found
rename: null # {old:new} renames classes, and merges those that get the same name
classes: null # [dog,cat] keeps only these classes, after renaming
unlabelled: auto # the set's own images without labels: skip or background. auto follows the format's convention
val_share: 0.1 # the fraction to hold out where the set has no val split; 0 validates on the training images
train_split: train # the split to train on: train, trainval or val
download: null # voc: with no root, fetch Pascal VOC into ./data
