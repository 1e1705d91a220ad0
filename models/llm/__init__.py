"""Language models from their configs: shapes, operators, memory and the cost of a server's step."""
