import importlib
import pkgutil
import sys

import pytest
from mmengine.config import Config

from mmrel.compat import import_hook

CALLER = "mmengine.utils.dl_utils.misc"


def test_mmengine_finds_mmcvs_ops_on_a_python_without_find_loader(monkeypatch):
    import_hook.install()
    monkeypatch.delattr(pkgutil, "find_loader")
    monkeypatch.setattr(CALLER, sys.modules[CALLER])  # Importing it again also replaces its package's attribute.
    monkeypatch.delitem(sys.modules, CALLER)

    assert importlib.import_module(CALLER).mmcv_full_available()
    assert pkgutil.find_loader("no_such_module") is None


@pytest.mark.parametrize("name", ["detr/detr_r50_8xb2-150e_coco.py", "_base_/models/faster-rcnn_r50_fpn.py"])
def test_mmdets_configs_are_found_where_mmengine_would_find_them(name, monkeypatch):
    found = Config._get_cfg_path(f"mmdet::{name}", "")
    assert found == (import_hook._mmdet_config(name), "mmdet")
    monkeypatch.setitem(Config._get_cfg_path.__globals__, "_mmdet_config", lambda name: None)
    assert found == Config._get_cfg_path(f"mmdet::{name}", "")
