"""The planner's choices for devices that run blocks of threads."""
