"""The user's arrays: one small adapter for each library, and what all of them have in common."""
