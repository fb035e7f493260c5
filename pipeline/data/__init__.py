"""Sources of demonstrations, comparisons and prompts."""
