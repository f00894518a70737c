"""Pictures and reports. `visualizer` is the one module that needs torch."""
