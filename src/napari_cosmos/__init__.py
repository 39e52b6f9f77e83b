"""Spatial domains from paired spatial omics, and cell types from references on other platforms."""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
