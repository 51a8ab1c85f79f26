"""Extensions written the classic way, which opwright builds unchanged. See docs/migrating.md."""
