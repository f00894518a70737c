"""Detectors and backbones from transformers, which is imported only when one of them is built."""

from mmrel.models.hugging_face.backbone import HuggingFaceBackbone
from mmrel.models.hugging_face.detector import HuggingFaceDetector
from mmrel.models.hugging_face.resize import ResizeToMultiple
from mmrel.models.hugging_face.source import HuggingFaceSource
