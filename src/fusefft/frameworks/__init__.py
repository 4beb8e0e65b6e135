"""The transforms as operations of the frameworks that differentiate and compile."""
