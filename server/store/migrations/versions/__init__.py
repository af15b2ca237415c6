"""One module for each revision of the schema. A released revision never changes."""
