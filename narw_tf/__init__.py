"""Find North Atlantic right whale upcalls, and learn from few labelled calls.

The public names, listed in `__init__.pyi`, are imported on first use, so that importing the
package does not load TensorFlow.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
