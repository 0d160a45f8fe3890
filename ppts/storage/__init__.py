"""Where an agent keeps its record: in memory, or in an SQL database."""
