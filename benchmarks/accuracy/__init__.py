"""The sections of docs/accuracy.md."""
