import importlib
import pkgutil
import sys

from mmrel.compat import import_hook

CALLER = "mmengine.utils.dl_utils.misc"


def test_mmengine_finds_mmcvs_ops_on_a_python_without_find_loader(monkeypatch):
    import_hook.install()
    monkeypatch.delattr(pkgutil, "find_loader")
    monkeypatch.setattr(CALLER, sys.modules[CALLER])  # Importing it again also replaces its package's attribute.
    monkeypatch.delitem(sys.modules, CALLER)

    assert importlib.import_module(CALLER).mmcv_full_available()
    assert pkgutil.find_loader("no_such_module") is None
