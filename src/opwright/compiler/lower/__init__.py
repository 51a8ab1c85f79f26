"""Passes that make explicit what a target needs: checks, accurate sums, fused products and memory."""
