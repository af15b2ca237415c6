"""How a target describes its memories and its instructions, with their meanings."""
