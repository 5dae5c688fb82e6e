"""The package's version. It stands apart so that no module has to import the package's root."""

__version__ = "0.1.0"
