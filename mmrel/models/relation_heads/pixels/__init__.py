from mmrel.models.relation_heads.pixels.cue import PixelCue
