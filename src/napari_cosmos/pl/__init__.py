"""Colours, figures and the report. Each figure is a matplotlib `Figure`."""

import lazy_loader

# Lazy, because the layers need `pl.colors` but not matplotlib's figures, which are slow to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
