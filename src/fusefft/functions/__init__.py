"""The public functions. Each only normalises its arguments, and hands them to `dispatch`."""
