"""MindSpore's MindRecord format. docs/formats.md describes it."""
