"""From a spec to a torch operator."""
