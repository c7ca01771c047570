# The settings of every model. The other files in this folder change some of them.
backbone: darknet53 # darknet53, tiny, or a timm name such as resnet34.a1_in1k
pretrained: true # ImageNet weights; false for random ones, or a Darknet file such as darknet53.conv.74
size: 416 # the long side of the input, in pixels
width: 512 # channels of the neck's 1x1 convolutions; its 3x3 ones have twice as many
taper: true # halve the width at each finer scale
depth: 5 # convolutions before each head: 1, 3 or 5
spp: false # add spatial pyramid pooling at the coarsest scale
shared_classes: false # the anchors of a cell share one set of class logits, as they always do behind a ViT
scale_x_y: 2.0 # the width, in cells, of the range that a predicted centre can reach; the YOLOv3 paper has 1
voting: false # box voting: move each box that NMS keeps to the weighted mean of the predictions around it
anchors: null # [[width,height],...] as fractions of the long side. null: k-means on the training boxes
