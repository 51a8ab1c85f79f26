"""Keeps torch.compile from using what it learnt about an earlier version of an operator.

Its caches, in memory and on disk, know an operator by name alone, but hold traces of its backward and its shapes.
"""

from __future__ import annotations

import hashlib
import re
import sys
from collections.abc import Callable

import torch

_TAG = re.compile(r"\|opwright:\w+")

_fingerprints: dict[str, Callable[[], str]] = {}
_digest: str | None = None
_traced = False


def note_declaration(name: str, fingerprint: Callable[[], str]) -> None:
    global _digest, _traced
    if name in _fingerprints and _traced and "torch._dynamo" in sys.modules:
        torch.compiler.reset()
        _traced = False
    _fingerprints[name] = fingerprint
    _digest = None


def note_tracing() -> None:
    """Called from every fake kernel, which Dynamo runs before any cache on disk is asked."""
    global _digest, _traced
    _traced = True
    if "torch._dynamo" not in sys.modules:
        return
    if _digest is None:
        # All operators count, since one's backward may call another.
        words = " ".join(fingerprint() for _, fingerprint in sorted(_fingerprints.items()))
        _digest = hashlib.sha256(words.encode()).hexdigest()[:16]
    config = torch.compiler.config
    config.cache_key_tag = f"{_TAG.sub('', config.cache_key_tag)}|opwright:{_digest}"
