"""Training, testing and prediction from Python."""

import mmrel.components
from mmrel.apis.ablation import ablate
from mmrel.apis.explanation import explain
from mmrel.apis.exporting import export
from mmrel.apis.inferencer import SceneGraphInferencer
from mmrel.apis.prediction import predict
from mmrel.apis.scene_graphs import SceneGraph, SceneGraphs
from mmrel.apis.suppression import load_learned_nms
from mmrel.apis.training import test, train
