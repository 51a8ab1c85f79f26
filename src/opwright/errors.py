"""The exceptions that opwright raises. A bad call to an operator is a plain RuntimeError."""


class Error(Exception):
    """Base of opwright's own exceptions."""


class DeclarationError(Error):
    """A library or operator is declared in a way that cannot work."""


class BuildError(Error):
    """C++ or CUDA code could not be compiled or linked."""


class LoadError(Error):
    """A built library could not be loaded."""
