from mmrel.engine.experiment import Experiment
