"""Active inference from short, labelled specs.

`__init__.pyi` lists the whole public surface. Each name is imported when it is first used, so
that `import aifsim` and `aifsim --help` are quick.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
