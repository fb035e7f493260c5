"""The stages of a study. Private: use the commands and config keys in docs/."""
