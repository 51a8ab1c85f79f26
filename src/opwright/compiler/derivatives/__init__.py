"""Forward-mode and reverse-mode differentiation, as passes from one procedure to another."""
