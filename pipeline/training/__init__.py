"""One readable loop each."""
