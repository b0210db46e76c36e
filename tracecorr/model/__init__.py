"""The tables that every source is read into, and the report that comes out."""
