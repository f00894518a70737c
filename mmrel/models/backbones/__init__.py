from mmrel.models.backbones.folded_resnet import FoldedResNet
from mmrel.models.backbones.vgg import VGG16Features
