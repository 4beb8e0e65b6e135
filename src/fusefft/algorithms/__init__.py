"""One identity a file, as operations. Which identity to use when is for the planner to say."""
