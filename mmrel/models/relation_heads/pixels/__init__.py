from mmrel.models.relation_heads.pixels.box_classifier import BoxClassifier
from mmrel.models.relation_heads.pixels.cue import PixelCue
