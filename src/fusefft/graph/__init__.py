"""What a call computes, as a graph of whole arrays, and its lowering to a list of problems."""
