"""The passes that make a procedure safe and fast to run."""
