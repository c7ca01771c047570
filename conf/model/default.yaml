# What every model has. The files beside this one hold what differs.
backbone: darknet53 # darknet53, tiny, or a timm name such as resnet34.a1_in1k
pretrained: true # ImageNet weights; false for random ones, or a Darknet file such as darknet53.conv.74
size: 416
width: 512 # channels of the neck's 1x1 convolutions; its 3x3 ones have twice as many
taper: true # halve the width at each finer scale
depth: 5 # convolutions before each head: 1, 3 or 5
spp: false
scale_x_y: 2.0 # cells that a predicted centre can range over; 1 is the original decoding
voting: false # a box that NMS keeps moves to the mean of the predictions around it, which Darknet and OpenCV do not do
anchors: null # [[width,height],...] as fractions of the long side. null: k-means on the training boxes
