"""The `kernel` decorator and its compilation cache."""
