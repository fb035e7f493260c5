"""A question-answering world whose true quality is a known function."""
