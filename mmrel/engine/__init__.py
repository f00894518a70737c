from mmrel.engine.training.experiment import Experiment
from mmrel.engine.training.muon import MuonAdamW
