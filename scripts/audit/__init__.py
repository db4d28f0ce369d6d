"""Measures the trusted code, and checks the rules that keep it small. See docs/auditing.md."""
