"""Loading configs, and fitting them to a run. Each function returns a new value and leaves its arguments alone."""

from mmrel.compat.config_tree import nested_dicts
from mmrel.engine.configs.data import NO_VALIDATION, innermost_dataset, with_data, with_pipelines, with_task
from mmrel.engine.configs.image_scale import with_image_scale
from mmrel.engine.configs.loading import as_list, dotted, load_config, replaced, with_options
from mmrel.engine.configs.models import (
    RELATION_STAGES,
    as_relation_detector,
    box_test_cfg,
    with_detection_cap,
    with_label_counts,
)
from mmrel.engine.configs.pictures import pipeline_for
