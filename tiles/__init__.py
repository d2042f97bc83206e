"""The machine: its parameters, its cost rules, and the programs that it runs."""
