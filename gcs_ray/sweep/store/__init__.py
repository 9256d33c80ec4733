"""What an output holds: its rows, the versions and labels among them, and the records of its runs."""
