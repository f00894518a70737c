from mmrel.engine.training.experiment import Experiment
