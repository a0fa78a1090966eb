"""The console, in Chromium, and briefly in Firefox."""
