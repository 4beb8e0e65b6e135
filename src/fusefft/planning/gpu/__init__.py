"""Makes the planner's choices for devices that run blocks of threads."""
