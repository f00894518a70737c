"""Training, testing and prediction from Python."""

import mmrel.components
from mmrel.apis.inferencer import SceneGraphInferencer
from mmrel.apis.prediction import predict
from mmrel.apis.training import test, train
