from mmrel.datasets.flips import RecipeRandomFlip, RelabellingRandomFlip
from mmrel.datasets.sampler import FixedEpochSampler
from mmrel.datasets.scene_dataset import SceneDataset
from mmrel.datasets.transforms import LoadRelations, PackRelationInputs
