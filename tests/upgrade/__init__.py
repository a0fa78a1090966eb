"""Folders that an earlier release wrote, opened by the current build."""
